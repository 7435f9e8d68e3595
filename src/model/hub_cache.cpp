#include "model/hub_cache.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "model/hub_settings.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

enum class Holding { Config, Tokenizer, Weights };

Holding holding_of(const fs::path& snapshot) {
  Holding most = Holding::Config;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot, ignored)) {
    const fs::path name = entry.path().filename();
    if (name.extension() == ".safetensors" || name.extension() == ".bin" || name.extension() == ".gguf")
      return Holding::Weights;
    if (name == "tokenizer.json" || name == "tokenizer.model" || name == "vocab.json") most = Holding::Tokenizer;
  }
  return most;
}

std::string folder_name(std::string repository) {
  return fmt::format("models--{}", repository.replace(repository.find('/'), 1, "--"));
}

}  // namespace

HubCache::HubCache(const HubId& id)
    : revision_(id.revision), folder_(hub_cache_folder() / folder_name(id.repository)) {}

bool HubCache::exists() const {
  std::error_code ignored;
  return fs::is_directory(folder_, ignored);
}

std::optional<std::string> HubCache::commit() const {
  if (is_commit(revision_)) return revision_;
  const fs::path ref = folder_ / "refs" / revision_;
  std::error_code ignored;
  if (!fs::is_regular_file(ref, ignored)) {
    return is_plain_name(revision_) && fs::is_directory(snapshot(revision_), ignored) ? std::optional(revision_)
                                                                                      : std::nullopt;
  }
  const std::string commit(trim(read_text(ref)));
  return is_plain_name(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::store(const std::string& commit, const std::string& file, const std::string& etag,
                     const std::string& bytes) const {
  const fs::path pointer = snapshot(commit) / file;
  if (fs::exists(pointer)) return;
  fs::create_directories(snapshot(commit));
  if (fs::is_symlink(pointer)) fs::remove(pointer);
  const fs::path blob = folder_ / "blobs" / etag;
  if (is_plain_name(etag)) {
    if (!fs::exists(blob)) {
      fs::create_directories(blob.parent_path());
      write_text(blob, bytes);
      flush_to_disk(blob);
    }
    std::error_code ignored;
    // A careless mirror gives different files one tag.
    if (checksum(InputFile(blob)) == checksum(bytes))
      fs::create_symlink("../../blobs" / blob.filename(), pointer, ignored);
  }
  // The library too keeps the file itself in the snapshot where it can make no link.
  if (!fs::exists(pointer)) write_text(pointer, bytes);
}

void HubCache::advance(const std::string& commit) const {
  const std::optional<std::string> before = this->commit();
  if (is_commit(revision_) || before == commit) return;
  if (before && holding_of(snapshot(*before)) > holding_of(snapshot(commit))) return;
  const fs::path ref = folder_ / "refs" / revision_;
  fs::create_directories(ref.parent_path());
  write_text(ref, commit);
}

fs::path HubCache::loose_path(const std::string& file) const {
  return hub_assets_folder() / "caravan" / folder_.filename() / revision_ / file;
}

}  // namespace caravan::model
