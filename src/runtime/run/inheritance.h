#pragma once

#include <set>

#include "runtime/run/guard.h"
#include "runtime/run/train_input.h"
#include "runtime/train/checkpoint.h"

namespace caravan::run {

/// The flags of the run that `train` resumes. docs/runs.md has the rules.
class Inheritance {
 public:
  /// Reads `--out`, and writes nothing. There is nothing to inherit without a checkpoint, or with `--fresh`.
  explicit Inheritance(const cli::Arguments& typed);

  /// The typed flags, and beside them the inherited ones.
  const cli::Arguments& arguments() const { return arguments_; }
  /// Adds to a complaint about an inherited flag where that came from.
  std::string explain(const std::string& complaint) const;

  /// Once the input has been read: gives it the flags for later starts, and the checkpoints to leave alone. Refuses
  /// changes that could have no effect. Returns what there is to say about the inherited flags and the changes.
  std::vector<std::string> settle(TrainInput& input, const Watching& watching) const;

 private:
  struct Change {
    std::string flag;
    std::string text;
  };
  void read(const std::string& out);
  void inherit();
  std::set<std::string> displaced() const;
  std::vector<Change> changes(const cli::Values& now, const TrainInput& input) const;
  void refuse_idle(const std::vector<Change>& changes, const TrainInput& input, const Watching& watching) const;
  std::vector<int> kept(const TrainInput& input, const Watching& watching) const;

  cli::Arguments arguments_;
  std::set<std::string> reset_;
  std::optional<train::Checkpoint> checkpoint_;
  cli::Values earlier_;
  /// Where the earlier flags were typed.
  std::filesystem::path folder_;
  cli::Values inherited_;
  /// The most that any start since the checkpoint was told to keep.
  int told_to_keep_ = 0;
};

}  // namespace caravan::run
