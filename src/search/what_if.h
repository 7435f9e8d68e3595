#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::search {

/// The same job on a cluster with one thing improved.
struct WhatIf {
  /// The link whose bandwidth is raised; nothing if it is the accelerator's memory.
  std::optional<std::string> link;
  double factor = 1;
  /// The fastest found there.
  estimate::Plan plan;
};

enum class Effort {
  /// Estimates the first few plans again, and the layouts that more memory would open next to the best.
  Nearby,
  /// Runs a whole search for each change.
  Search
};

/// One for each level of the interconnect that the job crosses, and one for memory. The plans fit, best first.
std::vector<WhatIf> estimate_what_ifs(const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                                      const layout::LayoutChoices& fixed, Effort effort);

}  // namespace caravan::search
