#include "runtime/train/checkpoint.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "base/checksum.h"
#include "base/format_version.h"
#include "base/version.h"

namespace caravan::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManifest = "checkpoint.json";
constexpr std::string_view kManifestChecksum = "checkpoint.xxh3";
constexpr std::string_view kPrefix = "step-";
constexpr std::int64_t kLargest = std::int64_t{1} << 52;

/// Calls `read`, and takes its complaints about the files as damage.
template <typename Read>
auto as_damage(Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Damaged("{}", error.what());
  }
}

Field read_manifest(const fs::path& path) {
  return as_damage([&] {
    if (checksum(InputFile(path / kManifest)) != trim(read_text(path / kManifestChecksum))) {
      throw InputError("{} does not match its checksum", (path / kManifest).string());
    }
    return Field::parse_json(read_text(path / kManifest), path / kManifest);
  });
}

std::string tensor_of(const Fragment& fragment) {
  return fmt::format("{}/{}", name_of(fragment.kind), fragment.piece.name);
}

}  // namespace

fs::path checkpoint_path(const fs::path& folder, int step) { return folder / fmt::format("{}{:010}", kPrefix, step); }

int step_of(const fs::path& checkpoint) {
  const std::int64_t step = std::stoll(checkpoint.filename().string().substr(kPrefix.size()));
  return static_cast<int>(std::min<std::int64_t>(step, std::numeric_limits<int>::max()));
}

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    const bool numbered =
        name.size() == kPrefix.size() + 10 && name.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
    if (name.starts_with(kPrefix) && numbered) paths.push_back(entry.path());
  }
  std::sort(paths.rbegin(), paths.rend());
  return paths;
}

std::string key_of(const Fragment& fragment) {
  const nn::Piece& piece = fragment.piece;
  return fmt::format("{}/{}/{}/{}/{}", tensor_of(fragment), piece.cut_dimension, piece.share.index, piece.share.of,
                     fragment.first);
}

void write_manifest(const fs::path& path, int step, const Json& run, const std::vector<CheckpointFile>& files) {
  Json list = Json::list();
  for (const CheckpointFile& file : files) {
    list.push(Json::object({{"name", file.name}, {"size_bytes", file.bytes}, {"xxh3", file.checksum}}));
  }
  const std::string text = Json::object({{"version", kCheckpointVersion},
                                         {"written_by", fmt::format("caravan {}", version())},
                                         {"step", step},
                                         {"files", list},
                                         {"run", run}})
                               .on_one_line() +
                           '\n';
  write_text(path / kManifest, text);
  write_text(path / kManifestChecksum, checksum(text) + '\n');
  for (const std::string_view name : {kManifest, kManifestChecksum}) flush_to_disk(path / name);
}

Checkpoint::Checkpoint(fs::path path) : path_(std::move(path)), manifest_(read_manifest(path_)) {
  require_version(manifest_, kCheckpointVersion);
  step_ = static_cast<int>(manifest_["step"].integer({1, std::numeric_limits<int>::max()}));
  for (const Field& file : manifest_["files"].items()) {
    files_.push_back({file["name"].text(), file["size_bytes"].integer({0, kLargest}), file["xxh3"].text()});
    if (fs::path(files_.back().name).has_parent_path()) file["name"].refuse("must be a file beside the manifest");
  }
}

void Checkpoint::check(nn::Share share) const {
  as_damage([&] {
    for (std::size_t i = share.index; i < files_.size(); i += share.of) {
      const InputFile file(path_ / files_[i].name);
      if (file.size() != files_[i].bytes) {
        throw InputError("{} has {} bytes, but {} were written", file.path(), file.size(), files_[i].bytes);
      }
      if (checksum(file) != files_[i].checksum) throw InputError("{} does not match its checksum", file.path());
    }
  });
}

void Checkpoint::open_files() {
  for (const CheckpointFile& file : files_) {
    for (const auto& [key, tensor] : open_.emplace_back(path_ / file.name).tensors()) {
      const std::vector<std::string_view> parts = split(key, '/');
      if (parts.size() != 6 || tensor.shape.size() != 1 || !tensor.is_float()) {
        throw Damaged("{} in {} is no part of a checkpoint", quote(key), (path_ / file.name).string());
      }
      const auto small = [&parts, &key = key](int i) {
        return static_cast<int>(std::min<std::int64_t>(parse_count(parts[i], key), 1 << 20));
      };
      stored_[fmt::format("{}/{}", parts[0], parts[1])].push_back(
          {{small(3), std::max(small(4), 1)}, small(2), parse_count(parts[5], key), &tensor});
    }
  }
}

void Checkpoint::read_same_cut(const std::vector<Stored>& stored, const Fragment& wanted) const {
  std::int64_t filled = 0;
  for (const Stored& part : stored) {
    const std::int64_t first = std::max(part.first, wanted.first);
    const std::int64_t end = std::min(part.first + part.tensor->shape.front(), wanted.first + wanted.values.numel());
    if (part.share.index != wanted.piece.share.index || first >= end) continue;
    part.tensor->read(first - part.first, wanted.values.narrow(0, first - wanted.first, end - first));
    filled += end - first;
  }
  if (filled != wanted.values.numel()) throw Damaged("{} lacks part of {}", path_.string(), tensor_of(wanted));
}

bool Checkpoint::holds(const Fragment& wanted) {
  if (open_.empty()) open_files();
  return stored_.contains(tensor_of(wanted));
}

void Checkpoint::read(const Fragment& wanted) {
  if (open_.empty()) open_files();
  const auto found = stored_.find(tensor_of(wanted));
  if (found == stored_.end()) throw Damaged("{} lacks {}", path_.string(), tensor_of(wanted));
  const std::vector<Stored>& stored = found->second;
  // A tensor is only ever cut along one of its dimensions.
  if (stored.front().share.of == wanted.piece.share.of) return read_same_cut(stored, wanted);

  const at::Tensor whole = at::empty(wanted.piece.shape);
  Fragment slice{wanted.kind, wanted.piece};
  for (slice.piece.share = {0, stored.front().share.of}; slice.piece.share.index < slice.piece.share.of;
       ++slice.piece.share.index) {
    slice.values = at::empty({nn::element_count(slice.piece.held_shape())});
    if (slice.values.numel() > 0) read_same_cut(stored, slice);
    slice.piece.slice_of(whole).copy_(slice.values.view(slice.piece.held_shape()));
  }
  wanted.values.copy_(wanted.piece.slice_of(whole).reshape(-1).narrow(0, wanted.first, wanted.values.numel()));
}

}  // namespace caravan::train
