#pragma once

#include "worker/train_plan.h"

namespace caravan::worker {

/// Says what is about to run. `checkpoint` is null for a new run.
void announce(const PlannedRun& planned, const TrainInput& input, const train::Checkpoint* checkpoint, int threads);

}  // namespace caravan::worker
