#pragma once

#include "run/request.h"
#include "run/verify.h"

namespace caravan::run {
Verification run_checkpoint_verify(const VerifyRequest& request);
/// Rank 0 prints the result.
ExitCode run_train(const TrainRequest& typed);
}  // namespace caravan::run
