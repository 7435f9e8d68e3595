#pragma once

#include "estimate/plan.h"
#include "runtime/run/train_input.h"
#include "runtime/train/checkpoint.h"

namespace caravan::run {

/// All that the planner decides for a run, the same on every rank.
struct PlannedRun {
  estimate::Problem problem;
  estimate::Plan plan;
  train::Run run;
  /// The layout is the checkpoint's, since the user gave none.
  bool layout_resumed = false;
};

/// `checkpoint` is null for a new run.
PlannedRun plan_run(train::Backend& backend, int threads, const TrainInput& input, const train::Checkpoint* checkpoint);

/// Says what is about to run. `checkpoint` is null for a new run.
void announce(const PlannedRun& planned, const TrainInput& input, const train::Checkpoint* checkpoint, int threads);

}  // namespace caravan::run
