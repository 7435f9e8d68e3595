#pragma once

#include <string>
#include <vector>

#include "cost/goodput/run_forecast.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "search/remedies.h"
#include "search/scaling.h"

namespace caravan::plan {

/// All that the page of `plan` or `estimate` shows. A list that is empty has no section.
struct PlanPage {
  estimate::Problem problem;
  /// Best first; at least one.
  std::vector<estimate::Plan> plans;
  /// For when the first does not fit.
  std::vector<search::Remedy> remedies;
  /// Sentences that explain the result.
  std::vector<std::string> findings;
  /// In increasing size.
  std::vector<search::ScalePoint> scaling;
  /// The fastest plans within ever less memory than the first needs.
  std::vector<estimate::Plan> leaner;
  /// MODEL and the flags that give `problem`, quoted for a shell.
  std::string problem_flags;
  /// False if the user named the layout.
  bool searched = true;
  /// With `--tokens`.
  std::optional<goodput::RunTerms> run;
};

std::string plan_html(const PlanPage& page);

}  // namespace caravan::plan
