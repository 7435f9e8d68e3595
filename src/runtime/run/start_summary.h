#pragma once

#include "runtime/run/train_plan.h"

namespace caravan::run {

/// Says what is about to run. `checkpoint` is null for a new run.
void announce(const PlannedRun& planned, const TrainInput& input, const train::Checkpoint* checkpoint, int threads);

}  // namespace caravan::run
