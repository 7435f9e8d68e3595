#pragma once

#include "runtime/run/train_input.h"

namespace caravan::run {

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
