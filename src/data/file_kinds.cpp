#include "data/file_kinds.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

bool ends_in(const fs::path& path, std::initializer_list<std::string_view> endings) {
  return std::ranges::count(endings, to_lower(path.extension().string())) > 0;
}

fs::path unpacked(const fs::path& path) { return is_compressed(path) ? path.stem() : path; }

bool is_columnar(const fs::path& path) { return ends_in(path, {".parquet", ".arrow"}); }

std::string opening(const std::string& path) {
  constexpr std::size_t kBytes = 512;
  const InputFile file(path);
  std::string start(std::min<std::size_t>(kBytes, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

}  // namespace

bool is_compressed(const fs::path& path) { return ends_in(path, {".gz", ".zst", ".zstd", ".xz", ".bz2", ".lz4"}); }

bool holds_records(const fs::path& path) {
  return is_columnar(path) || ends_in(unpacked(path), {".jsonl", ".ndjson", ".json", ".csv", ".tsv"});
}

bool holds_prose(const fs::path& path) {
  return ends_in(unpacked(path), {"", ".txt", ".text", ".md", ".markdown", ".rst", ".tex"});
}

bool is_of_a_shard(const fs::path& path) { return path.extension() == ".bin" || path.extension() == ".idx"; }

bool is_plain_text(const fs::path& path) {
  return !holds_records(path) && !is_compressed(path) && !starts_with_mark(opening(path));
}

void refuse_other_formats(const fs::path& path) {
  const fs::path inner = unpacked(path);
  if (ends_in(inner, {".zip", ".7z", ".rar", ".tar", ".tgz"}) || (inner != path && is_columnar(inner)))
    throw InputError("{} is an archive; unpack it, and name the folder", path.string());
  if (ends_in(inner, {".npy", ".npz", ".pt", ".pkl", ".safetensors", ".h5", ".bin", ".idx", ".orc", ".avro", ".feather",
                      ".db", ".sqlite", ".tfrecord", ".mds"})) {
    throw InputError("{} is in a format that is not read; convert it to JSON Lines, Parquet or a .bin/.idx shard",
                     path.string());
  }
  const std::string start = opening(path);
  // A web page is text like any other.
  if (!trim(start).starts_with('<')) refuse_stand_in(path.string(), start);
  if (is_compressed(path) || is_columnar(path)) return;
  if (const auto format = binary_format(start)) {
    throw InputError("{} is {}, whatever its name says; give it the ending of its format, or save it as text",
                     path.string(), format->kind);
  }
  if (!path.has_extension() && !trim(start).starts_with('<')) refuse_binary(path.string(), start);
}

}  // namespace caravan::data
