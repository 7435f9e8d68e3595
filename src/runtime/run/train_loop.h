#pragma once

#include "runtime/run/checkpointer.h"
#include "runtime/run/resume.h"
#include "runtime/run/spike_detector.h"
#include "runtime/run/train_plan.h"

namespace caravan::run {

/// Takes a run from its start, or from a checkpoint, to its end. Every rank has one, and all take the same turns.
class TrainLoop {
 public:
  /// Loads the state. `checkpoint` is null for a new run.
  TrainLoop(train::Backend& backend, const TrainInput& input, const PlannedRun& planned, train::Checkpoint* checkpoint);

  /// Trains, and writes the results. Only rank 0 has a logger.
  ExitCode run(Logger* logger);

 private:
  /// A new trainer, so that nothing is left of what went wrong in the old one.
  void load(train::Checkpoint* checkpoint);
  /// These return an exit code if the run has ended.
  std::optional<ExitCode> advance();
  std::optional<ExitCode> react_to_spike(Ending ending, const std::string& cause, int last_sound_step);
  std::optional<ExitCode> roll_back(Ending ending, const std::string& cause, int last_sound_step);
  std::optional<ExitCode> save_if_due();
  void evaluate_start();
  train::Retention retention() const;
  bool save(bool wait);
  ExitCode end_early(Ending ending, const std::string& cause, ExitCode code = ExitCode::Failed);
  ExitCode complete(Ending ending);
  /// Returns the step whose weights the trainer then has.
  int load_best();
  bool write_model();
  Logger::Closing closing(Ending ending, std::string cause);
  /// As `find_checkpoint`, with a warning for each damaged one.
  Resumption find_earlier(int last_step) const;
  void warn(const std::string& trouble) const;

  train::Backend& backend_;
  const TrainInput& input_;
  const PlannedRun& planned_;
  const Watching& watching_;
  comm::Group world_;
  SpikeDetector detector_;
  /// The last one made, and the one that the state was loaded at.
  int step_ = 0;
  int loaded_step_ = 0;
  /// Otherwise, checkpoints that a rollback would need may have been removed.
  bool began_anew_;
  /// Checkpoints up to it are earlier starts'.
  int inherited_step_;
  bool rollback_unsaved_ = false;
  Logger* logger_ = nullptr;
  std::optional<train::Trainer> trainer_;
  std::optional<Checkpointer> checkpointer_;
};

}  // namespace caravan::run
