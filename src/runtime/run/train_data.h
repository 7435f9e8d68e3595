#pragma once

#include "runtime/run/train_input.h"

namespace caravan::run {

/// Opens the data, and sets the steps if they follow from it. The job, the seed, the weights and `out` must have been
/// read. Text that needs tokenizing leaves its shards in `out`.
void read_data(const std::string& model_folder, TrainInput& input);

}  // namespace caravan::run
