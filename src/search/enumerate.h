#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/problem.h"

namespace caravan::search {

struct Candidates {
  std::vector<layout::Layout> layouts;
  /// If there are none: the rule that the simplest layout with the user's choices breaks.
  std::string obstacle;
};

/// Every legal layout that agrees with the user's choices, simplest first.
Candidates enumerate(const estimate::Problem& problem, const layout::LayoutChoices& fixed);

}  // namespace caravan::search
