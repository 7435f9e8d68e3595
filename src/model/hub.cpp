#include "model/hub.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <map>
#include <mutex>
#include <span>

#include "base/error.h"
#include "base/files.h"
#include "base/presets.h"
#include "base/python.h"
#include "base/spelling.h"
#include "base/text.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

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

/// The id in the web address of a model's page, files or git repository. Nothing for any other text.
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

bool looks_like_path(const std::string& argument) {
  const std::string repository = argument.substr(0, argument.find('@'));
  if (std::ranges::count(repository, '/') != 1 || repository.ends_with('/')) return true;
  const std::string extension = to_lower(fs::path(repository).extension().string());
  for (const char* const ending : {".json", ".toml", ".yaml", ".yml", ".txt", ".model", ".safetensors"}) {
    if (extension == ending) return true;
  }
  return repository.find_first_of("./~") == 0;
}

/// A command that names a model many times asks once, and sees one commit.
std::string ask_once(const std::vector<std::string>& arguments) {
  static std::mutex mutex;
  static std::map<std::vector<std::string>, std::string> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(arguments)) known.emplace(arguments, run_python("caravan._hub", arguments, ""));
  return known.at(arguments);
}

bool is_cached(const HubId& id) {
  try {
    std::error_code ignored;
    return fs::is_directory(hub_folder(id), ignored);
  } catch (const Error&) {
    return false;  // Nothing can be read from the cache without its library.
  }
}

std::string preset_advice(const HubId& id) {
  const std::string name = to_lower(id.repository.substr(id.repository.find('/') + 1));
  return find_preset("models", name) ? fmt::format(". The preset {} needs no Hub", name) : "";
}

}  // namespace

std::optional<HubId> find_hub_id(const std::string& argument) {
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(argument, ignored))) return std::nullopt;
  if (const std::optional<HubId> meant = id_in_address(argument))
    throw InputError("{} is a Hugging Face address; write its id: {}", quote(argument), printable(meant->text()));
  if (looks_like_path(argument)) return std::nullopt;
  std::optional<HubId> id = HubId::parse(argument);
  // What a user keeps in a folder is their own business, so a slip in its name is not sent anywhere.
  const bool in_a_folder = fs::exists(argument.substr(0, argument.find('/')), ignored);
  if (in_a_folder && argument.find('@') == std::string::npos && !(id && is_cached(*id))) return std::nullopt;
  if (id) return id;
  throw InputError("{}: no such file or folder, nor is it a Hugging Face id: {}", quote(argument),
                   HubId::fault_of(argument));
}

HubFile read_from_hub(const HubId& id, const std::vector<std::string>& files) {
  std::vector<std::string> arguments{"read", id.repository, id.revision};
  arguments.insert(arguments.end(), files.begin(), files.end());
  try {
    const std::string answer = ask_once(arguments);
    const std::size_t end = answer.find('\n');
    return {decode_text(std::string_view(answer).substr(end + 1)), answer.substr(0, end)};
  } catch (const Error& error) {
    throw Error(error.code(), error.what() + preset_advice(id));
  }
}

fs::path hub_folder(const HubId& id) { return ask_once({"folder", id.repository}); }

}  // namespace caravan::model
