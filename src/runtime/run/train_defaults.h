#pragma once

#include "runtime/run/train_input.h"

namespace caravan::run {

/// Fills in the rate, the warm-up, the weight decay and the experts' balancing that were not given, as the job needs
/// them. `input` has its weights, its adapters and its steps. docs/training.md has the sources.
void choose_defaults(TrainInput& input);

}  // namespace caravan::run
