#pragma once

#include "model/config.h"
#include "plan/answer.h"
#include "plan/problem_request.h"

// `--from`: a request that the user's own launch completes.
namespace caravan::recommend {

struct LaunchedJob {
  /// What the user typed, and for the rest what the launch says.
  Partial<plan::ProblemRequest> problem;
  layout::LayoutChoices layout;
  model::Config config;
  plan::GivenLaunch given;
};

/// Refuses a launch that leaves the model, the sequence length or the batch open, unless they are typed.
LaunchedJob read_job(const std::string& path, const Partial<plan::ProblemRequest>& problem,
                     const layout::LayoutChoices& layout);

}  // namespace caravan::recommend
