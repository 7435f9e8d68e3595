#include "model/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/presets.h"
#include "base/progress.h"
#include "base/text.h"
#include "model/hub_address.h"
#include "model/hub_cache.h"
#include "model/hub_settings.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

void warn(const std::string& message) { write_beside_progress(stderr, fmt::format("caravan: warning: {}\n", message)); }

bool looks_like_path(const std::string& argument) {
  const std::string repository = argument.substr(0, argument.find('@'));
  if (std::ranges::count(repository, '/') != 1 || repository.ends_with('/')) return true;
  const std::string extension = to_lower(fs::path(repository).extension().string());
  for (const char* const ending : {".json", ".toml", ".yaml", ".yml", ".txt", ".model", ".safetensors"}) {
    if (extension == ending) return true;
  }
  return repository.find_first_of("./~") == 0;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("-._").find(letter) != std::string_view::npos;
    result += plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return result;
}

std::optional<HubFile> read_cached(const HubCache& cache, const std::vector<std::string>& files) {
  const std::optional<std::string> commit = cache.commit();
  std::error_code ignored;
  for (const std::string& file : files) {
    if (commit && fs::is_regular_file(cache.snapshot(*commit) / file, ignored))
      return HubFile{read_text(cache.snapshot(*commit) / file), *commit};
    if (fs::is_regular_file(cache.loose_path(file), ignored)) return HubFile{read_text(cache.loose_path(file)), ""};
  }
  return std::nullopt;
}

std::string etag_of(const HttpReply& reply) {
  std::string etag = reply.header(reply.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

HubFile keep(const HubId& id, const std::string& file, const HttpReply& reply) {
  const HubCache cache(id);
  const std::string named = is_commit(id.revision) ? id.revision : reply.header("x-repo-commit");
  HubFile kept{decode_text(reply.body), is_commit(named) ? named : ""};
  try {
    if (kept.commit.empty()) {
      fs::create_directories(cache.loose_path(file).parent_path());
      write_text(cache.loose_path(file), reply.body);
    } else {
      cache.store(kept.commit, file, etag_of(reply), reply.body);
      cache.advance(kept.commit);
    }
  } catch (const std::runtime_error& error) {
    warn(fmt::format("{} is not cached: {}", id.text(), printable(error.what())));
  }
  return kept;
}

/// A proxy's page of errors comes with a good status too.
bool is_json_object(const std::string& body) {
  try {
    return Field::parse_json(decode_text(body), "").is_table();
  } catch (const InputError&) {
    return false;
  }
}

/// Some mirrors name the commit only in their answer to HEAD, which is how huggingface_hub asks.
HttpReply fetch(const HubId& id, const std::string& file, const HubToken& token) {
  const auto request_at = [&](const std::string& revision) {
    return hub_request(fmt::format("/{}/resolve/{}/{}", id.repository, escaped(revision), file), token);
  };
  HttpRequest request = request_at(id.revision);
  HttpReply reply = download(request);
  if (reply.status != 200 || is_commit(id.revision) || reply.headers.contains("x-repo-commit")) return reply;
  request.headers_only = true;
  const HttpReply head = download(request);
  if (head.status != 200 || !is_commit(head.header("x-repo-commit"))) return reply;
  // The branch may have moved in between.
  HttpReply pinned = download(request_at(head.header("x-repo-commit")));
  if (pinned.status != 200) return reply;
  pinned.headers = head.headers;
  return pinned;
}

/// In our own words, since the server's might repeat the token.
Error explain(const HubId& id, const HttpReply& reply, const HubToken& token) {
  const std::string hub = public_url(hub_endpoint());
  if (!reply.failure.empty()) return RunError("no answer came from {} ({})", hub, reply.failure);
  if (reply.status == 200)
    return RunError("what came from {} is not a JSON object; check HF_ENDPOINT and any proxy", hub);
  if (reply.from_elsewhere) return RunError("{} redirects to a server that answered {}", hub, reply.status);
  const std::string code = reply.header("x-error-code");
  const std::string access = token.secret.empty() ? "set HF_TOKEN, or run hf auth login"
                                                  : fmt::format("check that the token in {} may read it", token.source);
  if (code == "GatedRepo") {
    return InputError("it is gated ({}): accept its terms at {}/{}, and {}", reply.status, hub, id.repository, access);
  }
  if (reply.status == 403)
    return InputError("{} forbids access to it (403): it may be gated or private; {}", hub, access);
  if (reply.status == 401 && code.empty() && !token.secret.empty()) {
    return InputError("{} refuses the token in {} (401): it is wrong or has expired, or the id is misspelt or private",
                      hub, token.source);
  }
  if (reply.status == 401 || reply.status == 404) {
    return InputError("it is not found at {} ({}): the id is misspelt, or if it is private or gated, {}", hub,
                      reply.status, access);
  }
  if (reply.status == 429) return RunError("{} has had too many requests (429); try again later", hub);
  return RunError("{} answered {}", hub, reply.status);
}

std::string preset_advice(const HubId& id) {
  const std::string name = to_lower(id.repository.substr(id.repository.find('/') + 1));
  return find_preset("models", name) ? fmt::format(". The preset {} needs no Hub", name) : "";
}

HubFile read_anew(const HubId& id, const std::vector<std::string>& files) {
  const std::optional<HubFile> cached = read_cached(HubCache(id), files);
  const std::string offline = hub_offline_variable();
  if (cached && (!offline.empty() || is_commit(id.revision))) return *cached;
  const std::string absent = fmt::format("{} is no file or folder, and as a Hugging Face id", quote(id.text()));
  if (!offline.empty()) {
    throw InputError("{} it is not in the cache, {}. {} is set: unset it to download {}{}", absent,
                     printable(hub_cache_folder().string()), offline, files.front(), preset_advice(id));
  }

  const HubToken token = hub_token();
  HttpReply reply;
  for (const std::string& file : files) {
    reply = fetch(id, file, token);
    if (reply.status == 200 && is_json_object(reply.body)) return keep(id, file, reply);
    if (reply.status != 404) break;
  }
  if (reply.header("x-error-code") == "RevisionNotFound")
    throw InputError("{} has no branch, tag or commit {} (404)", id.repository, quote(id.revision));
  if (reply.header("x-error-code") == "EntryNotFound") {
    throw InputError("{} has no {} (404); name a repository in the format of transformers", id.text(),
                     join(files, " or "));
  }
  const Error error = explain(id, reply, token);
  if (!cached) throw Error(error.code(), fmt::format("{}: {}{}", absent, error.what(), preset_advice(id)));
  warn(fmt::format("the cached copy of {} is used, because {}", id.text(), error.what()));
  return *cached;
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
  if (in_a_folder && argument.find('@') == std::string::npos && !(id && HubCache(*id).exists())) return std::nullopt;
  if (id) return id;
  throw InputError("{}: no such file or folder, nor is it a Hugging Face id: {}", quote(argument),
                   HubId::fault_of(argument));
}

HubFile read_from_hub(const HubId& id, const std::vector<std::string>& files) {
  // A command that names a model many times asks once, and sees one commit.
  static std::mutex mutex;
  static std::map<std::string, HubFile> known;
  const std::scoped_lock lock(mutex);
  const std::string key = id.text() + ' ' + files.front();
  if (!known.contains(key)) known.emplace(key, read_anew(id, files));
  return known.at(key);
}

}  // namespace caravan::model
