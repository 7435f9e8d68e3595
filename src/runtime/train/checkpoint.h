#pragma once

#include <filesystem>
#include <list>

#include "base/fields.h"
#include "base/json_writer.h"
#include "runtime/train/fragment.h"
#include "runtime/train/safetensors.h"

// A checkpoint is a folder of safetensors files, one from each rank, and a manifest. docs/formats.md has the
// format.
namespace caravan::train {

inline constexpr int kCheckpointVersion = 1;

/// The checkpoint is not as it was written, so an older one should be tried.
class Damaged : public InputError {
 public:
  using InputError::InputError;
};

struct CheckpointFile {
  std::string name;
  std::int64_t bytes = 0;
  std::string checksum;
};

std::filesystem::path checkpoint_path(const std::filesystem::path& folder, int step);
/// Of a path that `list_checkpoints` gave.
int step_of(const std::filesystem::path& checkpoint);
/// The finished ones in a folder, newest first.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

/// What a fragment is called in its file.
std::string key_of(const Fragment& fragment);
/// `run` is for the caller to fill and to read back.
void write_manifest(const std::filesystem::path& path, int step, const Json& run,
                    const std::vector<CheckpointFile>& files);

class Checkpoint {
 public:
  /// Reads the manifest alone.
  explicit Checkpoint(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int step() const { return step_; }
  Field run() const { return manifest_["run"]; }
  const std::vector<CheckpointFile>& files() const { return files_; }

  /// Checks a share of the files against their sizes and checksums.
  void check(nn::Share share = {}) const;

  /// Whether it has that kind of state for the fragment's piece.
  bool holds(const Fragment& wanted);
  /// Fills the fragment's values, however the checkpoint was cut. Only the tensor that it is part of leaves the disk.
  void read(const Fragment& wanted);

 private:
  struct Stored {
    nn::Share share;
    int cut_dimension = 0;
    std::int64_t first = 0;
    const StoredTensor* tensor = nullptr;
  };

  void open_files();
  /// From fragments that were cut as the wanted one is.
  void read_same_cut(const std::vector<Stored>& stored, const Fragment& wanted) const;

  std::filesystem::path path_;
  Field manifest_;
  int step_ = 0;
  std::vector<CheckpointFile> files_;
  std::list<SafetensorsFile> open_;
  /// By "KIND/NAME".
  std::map<std::string, std::vector<Stored>> stored_;
};

}  // namespace caravan::train
