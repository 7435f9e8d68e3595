#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "accept/command.h"
#include "base/scratch_folder.h"
#include "importers/nvml.h"
#include "runtime/comm/group.h"
#include "runtime/train/backend.h"

// The parts of a live acceptance. All ranks call each one together, and rank 0's answer counts.
namespace caravan::accept {

using Checks = std::vector<Check>;

/// Each `round` has other patterns and matrices. Faults are injected in the first.
Checks check_hardware(train::Backend& backend, int threads, const LiveSettings& live, int round);

/// The GPUs of all hosts, which the first rank of each reads through NVML. Xid errors count from when it is made.
class GpuWatch {
 public:
  explicit GpuWatch(const comm::Group& world);

  /// Call it straight after a load, since a GPU that has cooled no longer says that it throttled.
  void note_throttling();

  struct Reading {
    std::vector<importers::Device> devices;
    /// Names the hosts that could not be read, if others could.
    std::optional<Check> driver;
  };
  /// All ranks call it together.
  Reading gather();

 private:
  comm::Group world_;
  std::optional<importers::Nvml> nvml_;
  std::vector<importers::Device> under_load_;
};

/// Writes at least `bytes` of text to train on into `folder`, and returns the file's path.
std::string write_sample_text(const std::filesystem::path& folder, std::size_t bytes);
/// Trains a built-in model, and holds it against the prediction for `cluster`. Its checkpoint goes into `storage`.
Checks check_training(train::Backend& backend, int threads, const cluster::Cluster& cluster,
                      const std::filesystem::path& storage);

/// Rank 0 starts a training job of as many ranks, kills one of them, and times the recovery.
Check run_drill(train::Backend& backend, int threads, const cluster::Cluster& cluster, Seconds timeout);

}  // namespace caravan::accept
