#pragma once

#include "runtime/run/journal.h"
#include "runtime/train/checkpoint_writer.h"

namespace caravan::run {

/// Decides when a run saves a checkpoint, and has it written. Every rank has one, and makes the same calls on it.
class Saver {
 public:
  /// `journal` is rank 0's. `has_room` says that memory holds a copy of the state, so that training can go on
  /// meanwhile.
  Saver(comm::Transport& transport, const TrainInput& input, const train::Run& run, Journal* journal, bool has_room);

  /// What is due after `step`. The caller records the step before it calls `save`.
  struct Due {
    bool save = false;
    bool stop = false;
  };
  Due due(int step);

  struct Request {
    int step = 0;
    Json guard;
    train::Retention retention;
  };
  /// Starts a checkpoint; with `wait`, also ends it. Returns whether all that it waited for was written.
  bool save(train::Trainer& trainer, const Request& request, bool wait);
  /// Waits for the checkpoint under way, and returns whether it was written.
  bool settle();

 private:
  Seconds interval() const;

  comm::Group world_;
  const TrainInput& input_;
  const train::Run& run_;
  Journal* journal_;
  bool has_room_;
  Stopwatch since_saving_;
  /// Of the last checkpoint: how long it held up the training, and how long it took to write.
  std::optional<Seconds> stall_;
  Seconds writing_;
  train::CheckpointWriter writer_;
};

}  // namespace caravan::run
