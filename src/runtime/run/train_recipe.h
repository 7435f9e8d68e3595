#pragma once

#include "runtime/run/train_input.h"

// How a run trains: what was given, what a parent's checkpoint hands on, and the defaults. docs/training.md has the
// sources.
namespace caravan::run {

/// A run that goes on from another's checkpoint takes that one's recipe, wherever nothing else is given.
void inherit_recipe(const SavedRun& parent, TrainRequest& request, bool trains);

/// All that does not depend on the weights or the data.
void read_recipe(const TrainSettings& given, train::Run& run);

/// Fills in the rate, the warm-up, the weight decay and the experts' balancing that were not given, as the job needs
/// them. `input` has its weights, its adapters and its steps.
void choose_defaults(TrainInput& input);

}  // namespace caravan::run
