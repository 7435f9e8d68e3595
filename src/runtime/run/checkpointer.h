#pragma once

#include "runtime/run/logger.h"
#include "runtime/run/resume.h"
#include "runtime/train/checkpoint_writer.h"

namespace caravan::run {

/// Decides when a run saves a checkpoint, and has it written. Every rank has one, and makes the same calls on it.
class Checkpointer {
 public:
  /// `logger` is rank 0's. `has_room` says that memory holds a copy of the state, so that training can go on
  /// meanwhile.
  Checkpointer(comm::Transport& transport, const TrainInput& input, const PlannedRun& planned, Logger* logger,
               bool has_room);

  /// What is due after `step`. The caller records the step before it calls `save`.
  struct Due {
    bool save = false;
    bool stop = false;
  };
  Due due(int step);

  struct Request {
    Progress progress;
    train::Retention retention;
  };
  /// Starts a checkpoint; with `wait`, also ends it. Returns whether all that it waited for was written.
  bool save(train::Trainer& trainer, const Request& request, bool wait);
  /// Waits for the checkpoint under way, and returns whether it was written.
  bool settle();

 private:
  Seconds best_interval() const;

  comm::Group world_;
  const TrainInput& input_;
  const PlannedRun& planned_;
  Logger* logger_;
  bool has_room_;
  Stopwatch since_saving_;
  /// How long the last checkpoint held up the training.
  Seconds stall_;
  /// Until the next one; nothing if they go by steps.
  std::optional<Seconds> interval_;
  train::CheckpointWriter writer_;
};

/// What a run's results take on the disk.
struct ResultSizes {
  Bytes checkpoint;
  /// With the report.
  Bytes model;
};
ResultSizes result_sizes(const TrainInput& input);

/// Refuses a run that could not save its checkpoints and its model. It starts after `step`.
void require_disk_room(const TrainInput& input, int step);

}  // namespace caravan::run
