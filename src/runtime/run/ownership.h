#pragma once

#include <string>

#include "run/request.h"

// A run moves earlier results in `--out` aside. These refuse one that would move anything else.
namespace caravan::run {

/// For a run from step 1.
void refuse_foreign_results(const std::string& out);
/// For any run that is going to write a model.
void refuse_foreign_model(const std::string& out);
/// An input may lie in `final/`, which stays until the run has ended, but in no other result.
void refuse_inputs_among_results(TrainRequest request);

}  // namespace caravan::run
