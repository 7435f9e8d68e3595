#include "model/hub_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <optional>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

/// The first of two spellings that is set and not empty.
const char* spelling_in_use(const char* name, const char* older) { return environment(name).empty() ? older : name; }

bool is_on(const char* name) {
  const std::string value = to_lower(environment(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// As Python's os.path.expanduser.
std::string with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  if (end == 1 && std::getenv("HOME") != nullptr) return environment("HOME") + path.substr(end);
  const passwd* const user = end == 1 ? getpwuid(getuid()) : getpwnam(path.substr(1, end - 1).c_str());
  return user == nullptr ? path : user->pw_dir + path.substr(end);
}

/// As Python's os.path.expandvars, which leaves a variable that is not set as it is.
std::string with_variables(std::string path) {
  for (std::size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const std::size_t braces = path[at + 1] == '{' ? 1 : 0;
    const std::size_t start = at + 1 + braces;
    std::size_t end = braces == 1 ? path.find('}', start) : start;
    if (end == std::string::npos) break;
    while (braces == 0 && (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_')) ++end;
    const char* const value = std::getenv(path.substr(start, end - start).c_str());
    if (value != nullptr) path.replace(at, end + braces - at, value);
    at += value != nullptr ? std::string_view(value).size() : 1;
  }
  return path;
}

/// From the first of `names` that is set.
fs::path path_from(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const auto* const set = std::ranges::find_if(names, [](const char* name) { return std::getenv(name) != nullptr; });
  return with_variables(with_home(set == names.end() ? otherwise.string() : environment(*set)));
}

fs::path hub_home() { return path_from({"HF_HOME"}, path_from({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface"); }

std::string cleaned(std::string token) {
  std::erase_if(token, [](char letter) { return letter == '\r' || letter == '\n'; });
  return std::string(trim(token));
}

Seconds timeout_from(const char* name) {
  const std::string text(trim(environment(name)));
  if (text.empty()) return Seconds(10);
  char* end = nullptr;
  const long seconds = std::strtol(text.c_str(), &end, 10);
  if (*end != '\0' || seconds < 1) throw InputError("{} is {}, but must be whole seconds, from 1", name, quote(text));
  return Seconds(static_cast<double>(std::min(seconds, 86400L)));
}

}  // namespace

fs::path hub_cache_folder() { return path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub"); }

fs::path hub_assets_folder() {
  return path_from({"HF_ASSETS_CACHE", "HUGGINGFACE_ASSETS_CACHE"}, hub_home() / "assets");
}

std::string hub_offline_variable() {
  const char* const name = spelling_in_use("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
  return is_on(name) ? name : "";
}

std::string hub_endpoint() {
  if (std::getenv("HF_ENDPOINT") == nullptr) return "https://huggingface.co";
  std::string endpoint = environment("HF_ENDPOINT");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (const std::string lower = to_lower(endpoint); !lower.starts_with("https://") && !lower.starts_with("http://"))
    throw InputError("HF_ENDPOINT is {}, but must start with https:// or http://", quote(public_url(endpoint)));
  return endpoint;
}

HubToken hub_token() {
  // An endpoint's own user and password take the token's place in the request.
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") || hub_endpoint().find('@') != std::string::npos) return {};
  const char* const name = spelling_in_use("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  HubToken token{cleaned(environment(name)), name};
  const fs::path file = path_from({"HF_TOKEN_PATH"}, hub_home() / "token");
  if (std::error_code ignored; token.secret.empty() && fs::exists(file, ignored))
    token = {cleaned(read_text(file)), printable(file.string())};
  if (std::ranges::any_of(token.secret, [](unsigned char letter) { return letter < ' ' || letter > '~'; }))
    throw InputError("the token in {} holds a character that is not printable ASCII; copy it again", token.source);
  return token;
}

HttpRequest hub_request(const std::string& path, const HubToken& token) {
  const Seconds first_answer = timeout_from("HF_HUB_ETAG_TIMEOUT");
  return {.url = hub_endpoint() + path,
          .token = token.secret,
          .max_bytes = kMaxTextBytes,
          .connect_time = first_answer,
          .total_time = first_answer + timeout_from("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace caravan::model
