#pragma once

#include "run/stored_settings.h"
#include "runtime/run/train_input.h"
#include "runtime/train/checkpoint.h"

namespace caravan::run {

/// What a resumed run tells of its settings, each as it could be typed.
struct ResumeNote {
  std::vector<std::string> inherited;
  std::vector<std::string> changed;
};

/// The settings of the run that `train` resumes. docs/runs.md has the rules.
class Inheritance {
 public:
  /// Reads `--out`, and writes nothing. There is nothing to inherit without a checkpoint, or with `--fresh`.
  explicit Inheritance(const TrainRequest& typed);

  /// The typed settings, and beside them the inherited ones.
  const TrainRequest& request() const { return request_; }
  /// Adds to a complaint about an inherited setting where that came from.
  std::string explain(const std::string& complaint) const;

  /// Once the input has been read: gives it the settings for later starts, and the checkpoints to leave alone. Refuses
  /// changes that could have no effect. Returns nothing for a new run.
  std::optional<ResumeNote> settle(TrainInput& input) const;

 private:
  void read();
  GivenSettings still_meant() const;
  void inherit();
  std::vector<std::string> accept_changes(GivenSettings now, const TrainInput& input) const;
  std::vector<int> kept(const TrainInput& input) const;

  TrainRequest request_;
  /// It has those that `--reset` names.
  GivenSettings reset_;
  std::optional<train::Checkpoint> checkpoint_;
  GivenSettings earlier_;
  /// The most that any start since the checkpoint was told to keep.
  int told_to_keep_ = 0;
};

/// Prints the note, with what differs between the checkpoint's layout and the one that has been chosen.
void announce_resume(ResumeNote note, const train::Checkpoint& checkpoint, layout::Layout layout,
                     const TrainInput& input);

}  // namespace caravan::run
