#include "model/hub_address.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <span>

#include "base/text.h"

namespace caravan::model {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool precedes_revision(std::string_view word) {
  return is_among(word, {"tree", "blob", "blame", "raw", "resolve", "commit", "commits"});
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape = text.size() >= 3 && text.front() == '%' &&
                           std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : text.front();
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

/// "@REVISION" or nothing, from the parts of the path that follow the repository.
std::string revision_in(std::span<const std::string_view> parts) {
  if (parts.size() < 2 || !precedes_revision(parts[0])) return "";
  if (parts.size() >= 4 && parts[1] == "refs") return fmt::format("@refs/{}/{}", parts[2], parts[3]);
  return '@' + percent_decoded(parts[1]);
}

}  // namespace

std::optional<HubId> id_in_address(std::string_view address) {
  for (const std::string_view prefix : {"https://", "http://", "www."}) {
    if (address.starts_with(prefix)) address.remove_prefix(prefix.size());
  }
  const std::vector<std::string_view> parts = split(address.substr(0, address.find_first_of("?#")), '/');
  if (parts.size() < 3 || !is_among(parts[0], {"huggingface.co", "hf.co"})) return std::nullopt;
  if (is_among(parts[1], {"datasets", "spaces", "collections", "papers", "docs", "blog"})) return std::nullopt;
  // An old name such as gpt2 has no owner.
  if (precedes_revision(parts[2])) return std::nullopt;
  std::string_view name = parts[2];
  if (name.ends_with(".git")) name.remove_suffix(4);
  return HubId::parse(fmt::format("{}/{}{}", parts[1], name, revision_in(std::span(parts).subspan(3))));
}

}  // namespace caravan::model
