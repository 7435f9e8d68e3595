#include "data/tokenizer.h"

#include <algorithm>
#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"
#include "base/fields.h"
#include "base/python.h"
#include "base/text.h"
#include "data/file_lock.h"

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

/// Of the texts and the tokenizer's files.
std::string fingerprint_of_files(const Tokenizing& job) {
  constexpr std::int64_t kReadWhole = 64 << 20;
  std::string all = job.tokenizer.fingerprint;
  for (const std::string& text : job.texts) {
    const InputFile file(text);
    all += fs::path(text).extension().string() + fingerprint(file);
    // The fingerprint of a large file can miss an edit.
    if (file.size() > kReadWhole) all += std::to_string(fs::last_write_time(text).time_since_epoch().count());
  }
  return checksum(all);
}

std::string recipe_of(const Tokenizing& job, const std::string& files) {
  std::vector<std::string> parts{files, join(job.stop_tokens), job.chat_template, job.text_column};
  std::error_code ignored;
  if (!job.tokenizer.path.empty()) {
    for (const auto& entry :
         fs::directory_iterator(fs::path(job.tokenizer.path) / "additional_chat_templates", ignored))
      parts.push_back(entry.path().filename().string() + checksum(InputFile(entry.path())));
  }
  std::sort(parts.begin() + 4, parts.end());
  return checksum(join(parts, "\n"));
}

/// The job goes through standard input, since a command line cannot hold the names of many files.
std::string ask_python(const Tokenizing& job, const std::vector<std::string>& action) {
  std::string input;
  for (const std::string& value : {job.tokenizer.path, job.tokenizer.fingerprint, std::to_string(job.vocabulary),
                                   join(job.stop_tokens, " "), job.chat_template, job.text_column}) {
    input += value + '\0';
  }
  for (const std::string& text : job.texts) input += text + '\0';
  return run_python("caravan._tokenize.command", action, input);
}

Manifest make_shards(const Tokenizing& job, const std::string& folder, const std::string& recipe) {
  ask_python(job, {"shards", folder, recipe, std::to_string(job.shard_bytes)});
  const std::optional<Manifest> manifest = read_manifest(folder);
  if (!manifest) throw RunError("tokenizing left no {} in {}", Manifest::kName, folder);
  return *manifest;
}

}  // namespace

bool Tokenizer::suits(const Manifest& manifest) const {
  if (manifest.tokenizer == fingerprint) return true;
  if (path.empty() || manifest.token_table.empty()) return false;
  return ask_python({.tokenizer = *this}, {"table"}) == manifest.token_table;
}

std::string read_chat_template(const std::string& path) {
  std::string file = path;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    const auto found = files_among(path, {"chat_template.jinja", "chat_template.json", "tokenizer_config.json"});
    if (found.empty()) throw InputError("--chat-template {} holds no chat_template.jinja", path);
    file = found.front();
  }
  std::string source = read_text(file);
  if (fs::path(file).extension() == ".json") source = Field::parse_json(source, file)["chat_template"].text();
  if (source.find("messages") == std::string::npos || source.find('\0') != std::string::npos)
    throw InputError("--chat-template {} is no chat template: that is Jinja source which reads messages", file);
  return source;
}

Tokenizer find_tokenizer(const std::optional<std::string>& named, const std::string& model_folder) {
  if (!named) return model_folder.empty() ? Tokenizer{} : tokenizer_in(model_folder);
  if (*named == Tokenizer::kBytes) return {};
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

std::string Tokenizing::recipe() const { return recipe_of(*this, fingerprint_of_files(*this)); }

Manifest Tokenizing::run(const std::string& folder) const { return make_shards(*this, folder, recipe()); }

Manifest Tokenizing::run_once(const std::string& cache, bool resumes) const {
  const std::string files = fingerprint_of_files(*this);
  const std::string name = recipe_of(*this, files);
  const std::string folder = fs::path(cache) / name;
  if (const auto manifest = read_manifest(folder)) return *manifest;
  if (resumes && chat_template.empty() && text_column.empty()) {
    if (const auto manifest = read_manifest(fs::path(cache) / files)) return *manifest;
  }
  std::error_code ignored;
  fs::create_directories(cache, ignored);
  std::optional<Manifest> manifest;
  with_file_lock(folder + ".lock", [&](bool alone) {
    manifest = read_manifest(folder);
    if (!manifest && alone) remove_drafts(folder);
    if (!manifest) manifest = make_shards(*this, folder, name);
  });
  return manifest.value();
}

Tokenizing::Preview Tokenizing::preview(int documents) const {
  const Field answer = Field::parse_json(ask_python(*this, {"preview", std::to_string(documents)}), "the samples");
  Preview shown;
  for (const Field& sample : answer["samples"].items()) shown.samples.push_back(sample.text());
  for (const Field& warning : answer["warnings"].items()) shown.warnings.push_back(warning.text());
  return shown;
}

}  // namespace caravan::data
