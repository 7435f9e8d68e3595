#pragma once

#include "model/config.h"
#include "recommend/commands.h"

// Chooses the framework, the size of the job and the layouts to rank.
namespace caravan::recommend {

/// The best that one framework can do.
struct Choice {
  estimate::Problem problem;
  /// The user's choices, and those that choosing a size added.
  layout::LayoutChoices fixed;
  std::vector<search::ScalePoint> scaling;
  bool is_fewest = false;
  /// At least one.
  std::vector<estimate::Plan> plans;
  std::vector<plan::Contender> contenders;
};

/// Only plans that can be launched, unless the user has typed what rules them all out: degrees, or a dispatcher.
Choice choose(const PlanRequest& request, const model::Config& config);
/// The same for a command that has a job but no flags of `plan`. The request names the model and the cluster.
Choice choose(const plan::ProblemRequest& job);

}  // namespace caravan::recommend
