#include "data/source.h"

#include <algorithm>
#include <filesystem>

#include "base/encoding.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"
#include "base/text.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr Range kCount{0, std::int64_t{1} << 60};

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::string ending(const fs::path& path) { return to_lower(path.extension().string()); }

bool is_json_lines(const fs::path& path) {
  return ending(path) == ".jsonl" || ending(path) == ".ndjson" || ending(path) == ".json";
}

std::string opening(const std::string& path) {
  constexpr std::size_t kBytes = 64;
  const InputFile file(path);
  std::string start(std::min<std::size_t>(kBytes, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

/// Tables, arrays and archives, whose bytes would otherwise be learnt as if they were text.
void refuse_other_formats(const fs::path& path) {
  const fs::path unpacked = ending(path) == ".gz" ? path.stem() : path;
  const auto is_among = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::count(endings, ending(unpacked)) > 0;
  };
  if (is_among({".zst", ".xz", ".bz2", ".lz4", ".zip", ".7z", ".tar", ".tgz"}))
    throw InputError("{} is packed in a way that is not read; unpack it, or compress each file with gzip",
                     path.string());
  if (is_among({".parquet", ".arrow", ".npy", ".npz", ".pt", ".pkl", ".safetensors", ".h5", ".bin", ".idx"}))
    throw InputError("{} is in a format that is not read; convert it to JSON Lines or a .bin/.idx shard",
                     path.string());
  const std::string start = opening(path);
  // A web page is text like any other.
  if (!trim(start).starts_with('<')) refuse_stand_in(path.string(), start);
  const auto format = binary_format(start);
  if (!format || ending(path) == ".gz") return;
  throw InputError("{} is {}, whatever its name says; save it as text or JSON Lines, which may be in a .gz file",
                   path.string(), format->kind);
}

ShardFiles shard_at(const std::string& prefix) {
  if (!is_there(prefix + ".idx") && is_there(prefix + ".bin"))
    throw InputError("{0}.bin has no index: a shard is a pair, and {0}.idx is missing", prefix);
  return {prefix + ".bin", prefix + ".idx", is_there(prefix + ".mask") ? prefix + ".mask" : ""};
}

bool is_of_a_shard(const fs::path& path) { return path.extension() == ".bin" || path.extension() == ".idx"; }

Source list_folder(const std::string& folder) {
  std::vector<std::string> prefixes;
  Source source;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    fs::path path = entry.path();
    if (path.filename().string().starts_with('.')) continue;
    const fs::path unpacked = ending(path) == ".gz" ? path.stem() : path;
    if (is_of_a_shard(path)) {
      prefixes.push_back(path.replace_extension());
    } else if (ending(unpacked) == ".txt" || is_json_lines(unpacked)) {
      source.texts.push_back(path);
    }
  }
  if (error) throw InputError("cannot read {}: {}", folder, error.message());
  std::ranges::sort(source.texts);
  std::ranges::sort(prefixes);
  prefixes.erase(std::unique(prefixes.begin(), prefixes.end()), prefixes.end());
  for (const std::string& prefix : prefixes) source.shards.push_back(shard_at(prefix));
  if (!source.shards.empty()) source.texts.clear();
  for (const std::string& text : source.texts) refuse_other_formats(text);
  if (source.shards.empty() && source.texts.empty())
    throw InputError("the folder {} holds neither .bin and .idx shards nor .txt or .jsonl files", folder);
  return source;
}

}  // namespace

std::optional<Manifest> read_manifest(const std::string& folder) {
  const fs::path path = fs::path(folder) / Manifest::kName;
  if (!is_there(path)) return std::nullopt;
  const Field fields = Field::parse_json(read_text(path), path);
  if (!fields.is_table() || !fields["format"].is_text() || fields["format"].text() != "caravan-shards")
    return std::nullopt;
  require_version(fields, kManifestVersion);
  Manifest manifest{.recipe = fields["recipe"].text(),
                    .tokenizer = fields["tokenizer"].text(),
                    .tokens = fields["tokens"].integer(kCount),
                    .tokens_with_loss = fields["tokens_with_loss"].integer(kCount),
                    .documents = fields["documents"].integer(kCount),
                    .largest_id = fields["largest_id"].integer(kCount)};
  for (const Field& warning : fields["warnings"].items()) manifest.warnings.push_back(printable(warning.text()));
  for (const Field& shard : fields["shards"].items()) {
    const std::string prefix = fs::path(folder) / shard["name"].text();
    manifest.shards.push_back({prefix + ".bin", prefix + ".idx", shard["masked"].flag() ? prefix + ".mask" : "",
                               shard["continues"].flag(), shard["tokens"].integer(kCount)});
  }
  if (manifest.shards.empty()) throw InputError("{} lists no shards", path.string());
  return manifest;
}

bool Source::is_plain_text() const {
  return texts.size() == 1 && !is_json_lines(texts.front()) && ending(texts.front()) != ".gz" &&
         !starts_with_mark(opening(texts.front()));
}

Source find_source(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    const std::optional<Manifest> manifest = read_manifest(path);
    return manifest ? Source{manifest->shards, manifest} : list_folder(path);
  }
  if (!is_there(path) && (is_there(path + ".idx") || is_there(path + ".bin"))) return {{shard_at(path)}};
  const InputFile readable(path);
  if (is_of_a_shard(path)) return {{shard_at(fs::path(path).replace_extension())}};
  refuse_other_formats(path);
  return {.texts = {path}};
}

}  // namespace caravan::data
