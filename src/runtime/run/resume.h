#pragma once

#include <limits>
#include <memory>

#include "runtime/comm/group.h"
#include "runtime/run/train_input.h"
#include "runtime/train/checkpoint.h"

// What a checkpoint records of its run, and how a later run takes that up.
namespace caravan::run {

/// Null without LoRA.
Json lora_json(const std::optional<nn::Lora>& lora);

/// Of those in `out` whose manifest can be read. `find_checkpoint` reports the others.
std::optional<train::Checkpoint> newest_checkpoint(const std::string& out);

/// Refuses to go on from the checkpoints in `--out` if they are of another model, other data or a later step.
void require_same_run(const TrainInput& input);

/// Of the checkpoints in `out`, newest first.
std::vector<int> saved_steps(const std::string& out);

struct Resumption {
  /// Null if there is none to go on from.
  std::unique_ptr<train::Checkpoint> checkpoint;
  /// The newer ones that were passed over.
  std::vector<std::filesystem::path> damaged;
  /// What is wrong with each.
  std::vector<std::string> warnings;
};

/// The newest sound checkpoint up to `last_step`. The ranks share the checking, and all get the same answer.
Resumption find_checkpoint(const comm::Group& world, const TrainInput& input,
                           int last_step = std::numeric_limits<int>::max());

/// How far a run has come.
struct Progress {
  int step = 0;
  /// Global batches that rollbacks have passed over.
  int skipped = 0;
  Json detector;
};
/// `run` is as it is being trained.
Json describe_run(const TrainInput& input, const train::Run& run, const Json& balance, const Progress& progress);

/// The course of the rate that led to the checkpoint, as shares of its peak.
train::Recipe stored_recipe(const train::Checkpoint& checkpoint, const TrainInput& input);

/// The state of the run's `SpikeDetector`; nothing without a checkpoint.
std::optional<Field> stored_detector(const train::Checkpoint* checkpoint);

/// The checkpoint's layout, if it is for as many ranks and still legal.
std::optional<layout::Layout> stored_layout(const train::Checkpoint& checkpoint, const TrainInput& input);

/// The checkpoint's placement of experts, if it suits `run`.
std::optional<Field> stored_balance(const train::Checkpoint& checkpoint, const TrainInput& input,
                                    const train::Run& run);

/// Under the checkpoint's own layout, takes its decisions in place of those that a new probe led to. The run then goes
/// on bit for bit.
void adopt_decisions(const train::Checkpoint& checkpoint, const TrainInput& input, train::Run& run);

}  // namespace caravan::run
