#pragma once

#include <atomic>
#include <optional>

#include "runtime/comm/group.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/stream.h"

namespace caravan::train {

/// Which checkpoints stay when a new one has been written.
struct Retention {
  int newest = 1;
  /// How many of the newest stay even on a disk that is full.
  int fewest = 1;
  /// The newest at or before this step, and all later ones.
  std::optional<int> back_to;
  /// The newest at or before each of these steps.
  std::vector<int> reaching;
};

/// About what a tensor adds to the header of its file.
inline constexpr Bytes kHeaderEntry{140};

/// On the disk that holds `folder`, or will; nothing if its file system does not say.
std::optional<Bytes> free_room(const std::filesystem::path& folder);

/// Removes old checkpoints until `bytes` are free, but none if that would not suffice. Returns how many are left, if it
/// removed any.
std::optional<int> make_room(const std::filesystem::path& folder, Retention retention, Bytes bytes);

/// Clears away what a crash left.
void remove_unfinished(const std::filesystem::path& folder);

/// Newest first, so that after a crash the run is at a step that it once was at. Those that are to be kept are set
/// aside.
void undo_checkpoints_after(const std::filesystem::path& folder, int step, const std::function<bool(int)>& is_kept);

/// Leaves a note in a checkpoint. No run removes one with a file that is not its own.
void keep_for_good(const std::filesystem::path& checkpoint, std::string_view why);

/// Adds `why` to its name, so that it is neither resumed from nor removed.
void set_aside(const std::filesystem::path& checkpoint, std::string_view why);
/// What a save leaves when it is killed.
bool is_unfinished(const std::filesystem::path& checkpoint);

bool all_finite(const std::map<std::string, at::Tensor>& tensors);

/// Writes checkpoints behind the training. Every rank has one, and makes the same calls on it.
///
/// A checkpoint gets its name only when all of it is on the disk, and older ones go only after that, unless it needs
/// their room. The newest never does. So a crash or a full disk at any moment leaves the last one whole.
class CheckpointWriter {
 public:
  struct Outcome {
    int step = 0;
    Seconds time;
    /// Empty if it was written.
    std::string failure;
    /// On rank 0: the disk has no room for all that were to be kept.
    bool cramped = false;
  };

  /// Only rank 0's counts, except for the step.
  struct Order {
    int step = 0;
    Json run;
    Retention retention;
    /// Called on the writer's thread before the checkpoint gets its name. If it throws, the checkpoint fails.
    std::function<void()> before_publishing;
    bool is_milestone = false;
  };

  CheckpointWriter(comm::Transport& transport, std::filesystem::path folder);

  /// The fragments are on the host, and nothing changes them until the outcome has been taken. A state that is not
  /// finite is not written.
  void start(const std::vector<Fragment>& fragments, Order order);
  bool busy() const { return busy_; }
  void wait() { stream_.wait_for_all(); }
  /// Waits for the checkpoint that was started, if there is one.
  std::optional<Outcome> take_outcome();

 private:
  /// These two return the cause of a failure, the same on every rank.
  std::string write(const std::map<std::string, at::Tensor>& tensors, const Order& order) const;
  std::string together(const std::function<void()>& work) const;
  Outcome save(const std::map<std::string, at::Tensor>& tensors, const Order& order) const;

  comm::Group world_;
  std::filesystem::path folder_;
  std::atomic<bool> busy_ = false;
  std::optional<Outcome> outcome_;
  Stream stream_;
};

}  // namespace caravan::train
