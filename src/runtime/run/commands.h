#pragma once

#include "run/conversion.h"
#include "run/evaluation.h"
#include "run/verify.h"

namespace caravan::run {
Verification run_checkpoint_verify(const VerifyRequest& request);
WrittenModel run_checkpoint_export(const ExportRequest& request);
WrittenModel run_upcycle(const UpcycleRequest& request);
// Rank 0 prints the result.
ExitCode run_evaluate(const EvaluateRequest& typed);
ExitCode run_train(const TrainRequest& typed);
}  // namespace caravan::run
