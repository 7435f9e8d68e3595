#include "data/tokenizer.h"

#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"
#include "base/text.h"
#include "data/python.h"
#include "data/turn.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_among(const fs::path& folder, std::initializer_list<const char*> names) {
  std::vector<std::string> found;
  std::error_code ignored;
  for (const char* const name : names) {
    if (fs::exists(folder / name, ignored)) found.push_back(folder / name);
  }
  return found;
}

Tokenizer made_of(const std::string& path, const std::vector<std::string>& files) {
  std::string sums;
  for (const std::string& file : files) sums += checksum(InputFile(file));
  return {path, files, checksum(sums)};
}

Tokenizer tokenizer_in(const std::string& folder) {
  std::vector<std::string> files = files_among(folder, {"tokenizer.json", "tokenizer.model", "vocab.json"});
  if (files.empty()) return {};
  for (const std::string& file :
       files_among(folder, {"merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                            "chat_template.jinja", "chat_template.json"})) {
    files.push_back(file);
  }
  return made_of(folder, files);
}

/// Those that a killed process left.
void remove_drafts(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(folder.filename().string() + ".partial"))
      fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace

Tokenizer find_tokenizer(const std::optional<std::string>& named, const std::string& model_folder) {
  if (!named) return model_folder.empty() ? Tokenizer{} : tokenizer_in(model_folder);
  std::error_code ignored;
  if (!fs::exists(*named, ignored)) throw InputError("--tokenizer {}: no such file or folder", quote(*named));
  if (!fs::is_directory(*named, ignored)) {
    const fs::path file = fs::absolute(*named);
    const bool usual = file.filename() == "tokenizer.json" || file.filename() == "tokenizer.model";
    return usual ? tokenizer_in(file.parent_path()) : made_of(*named, {*named});
  }
  Tokenizer tokenizer = tokenizer_in(*named);
  if (tokenizer.path.empty())
    throw InputError("--tokenizer {} holds no tokenizer.json, tokenizer.model or vocab.json", *named);
  return tokenizer;
}

std::string Tokenizing::recipe() const {
  constexpr std::int64_t kReadWhole = 64 << 20;
  std::string all = tokenizer.fingerprint;
  for (const std::string& text : texts) {
    const InputFile file(text);
    all += fs::path(text).extension().string() + fingerprint(file);
    // The fingerprint of a large file can miss an edit.
    if (file.size() > kReadWhole) all += std::to_string(fs::last_write_time(text).time_since_epoch().count());
  }
  return checksum(all);
}

Manifest Tokenizing::run(const std::string& folder) const {
  std::vector<std::string> arguments{
      folder, tokenizer.path, tokenizer.fingerprint, recipe(), std::to_string(vocabulary), std::to_string(shard_bytes)};
  arguments.insert(arguments.end(), texts.begin(), texts.end());
  run_python("caravan._tokenize.command", arguments);
  const std::optional<Manifest> manifest = read_manifest(folder);
  if (!manifest) throw RunError("tokenizing left no {} in {}", Manifest::kName, folder);
  return *manifest;
}

Manifest Tokenizing::run_once(const std::string& cache) const {
  const std::string folder = fs::path(cache) / recipe();
  if (const auto manifest = read_manifest(folder)) return *manifest;
  std::error_code ignored;
  fs::create_directories(cache, ignored);
  std::optional<Manifest> manifest;
  take_turn(folder + ".lock", [&](bool alone) {
    manifest = read_manifest(folder);
    if (!manifest && alone) remove_drafts(folder);
    if (!manifest) manifest = run(folder);
  });
  return manifest.value();
}

}  // namespace caravan::data
