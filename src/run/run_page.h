#pragma once

#include <map>
#include <string>
#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"
#include "plan/step.h"
#include "run/history.h"
#include "run/run_report.h"

namespace caravan::run {

/// By layer, each expert's tokens in a step.
using ExpertLoads = std::map<int, std::vector<double>>;

/// All that the page of a training run shows.
struct RunPage {
  estimate::Problem problem;
  estimate::Plan plan;
  RunSummary summary;
  History history;
  plan::LastStep last_step;
  /// Empty for a model without experts.
  ExpertLoads loads;
  std::string folder;
  /// Why the run stopped early; empty if it finished.
  std::string failure;
  /// False if this start made no whole step, and so has no times of its own.
  bool timed = true;
};

std::string run_html(const RunPage& page);

}  // namespace caravan::run
