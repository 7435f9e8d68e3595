#pragma once

#include "base/report/output.h"
#include "launch/launch.h"
#include "plan/problem_request.h"

namespace caravan::tune {

struct Request {
  Partial<plan::ProblemRequest> problem;
  std::optional<int> ranks;
  std::optional<std::string> measured;
  std::optional<double> headroom;
  layout::LayoutChoices layout;

  std::string out;
  int trials = 6;
  int steps = 10;
  std::vector<std::string> data;
  std::optional<std::string> arguments;
  std::optional<Seconds> trial_time;
  std::optional<double> usd_per_hour;
  bool shortlist = false;

  std::optional<std::string> launcher;
  bool slurm = false;
  /// Only what says where a job queues.
  launch::Submission queue;
  Output output;
};
void list_settings(Settings& settings, Request& request);

}  // namespace caravan::tune
