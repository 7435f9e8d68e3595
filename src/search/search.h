#pragma once

#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::search {

struct Ranking {
  /// The fastest that fit, best first. If none fits, those that miss by least.
  std::vector<estimate::Plan> plans;
  int legal = 0;
  int fitting = 0;
};

/// Refuses, as bad input, choices that leave no legal layout.
Ranking search(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top);

}  // namespace caravan::search
