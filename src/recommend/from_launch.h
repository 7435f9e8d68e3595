#pragma once

#include "launch/advice.h"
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
  launch::Dialect dialect;
};

/// Of the length and the batch, only what the launch leaves open is taken from `problem`, and nothing of the software.
LaunchedJob read_job_as_written(const std::string& path, Partial<plan::ProblemRequest> problem);

/// Refuses a launch that leaves the model, the sequence length or the batch open, unless they are typed.
LaunchedJob read_job(const std::string& path, const Partial<plan::ProblemRequest>& problem,
                     const layout::LayoutChoices& layout);

}  // namespace caravan::recommend
