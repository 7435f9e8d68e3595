#include "model/hub_id.h"

#include <algorithm>
#include <cctype>

namespace caravan::model {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

/// After git-check-ref-format.
bool is_revision(std::string_view revision) {
  constexpr std::size_t kLongest = 200;
  if (revision.size() > kLongest || revision.find_first_of("~^:?*[\\") != kNowhere) return false;
  const std::string parts = '/' + std::string(revision) + '/';
  const auto is_blank = [](unsigned char letter) { return letter <= ' ' || letter == 0x7f; };
  return std::ranges::none_of(revision, is_blank) && parts.find("//") == kNowhere && parts.find("/.") == kNowhere &&
         parts.find("..") == kNowhere;
}

}  // namespace

bool is_plain_name(std::string_view name) {
  constexpr std::size_t kLongest = 96;
  return !name.empty() && name.size() <= kLongest && is_word_letter(name.front()) && is_word_letter(name.back()) &&
         std::ranges::all_of(name,
                             [](char letter) { return is_word_letter(letter) || letter == '-' || letter == '.'; });
}

// The rules of huggingface_hub's validate_repo_id.
std::string_view HubId::fault_of(std::string_view text) {
  const std::size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  if (std::ranges::count(repository, '/') != 1) return "an id is OWNER/NAME or OWNER/NAME@REVISION";
  const std::size_t slash = repository.find('/');
  if (!is_plain_name(repository.substr(0, slash)) || !is_plain_name(repository.substr(slash + 1)))
    return "its owner and name have up to 96 letters, digits, '-', '_' and '.', with no '-' or '.' at either end";
  if (repository.find("--") != kNowhere || repository.find("..") != kNowhere || repository.ends_with(".git"))
    return "an id holds neither '--' nor '..', and does not end in '.git'";
  if (at != kNowhere && !is_revision(text.substr(at + 1))) return "'@' must be followed by a branch, a tag or a commit";
  return {};
}

std::optional<HubId> HubId::parse(std::string_view text) {
  if (!fault_of(text).empty()) return std::nullopt;
  const std::size_t at = text.find('@');
  return HubId{std::string(text.substr(0, at)), at == kNowhere ? kMain : std::string(text.substr(at + 1))};
}

}  // namespace caravan::model
