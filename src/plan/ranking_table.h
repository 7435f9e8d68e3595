#pragma once

#include <string>
#include <vector>

#include "estimate/plan.h"

namespace caravan::plan {

/// One row for each plan. `ties` holds the positions of those that are marked as tied with the first.
std::string ranking_table(const layout::Job& job, const std::vector<estimate::Plan>& plans,
                          const std::vector<int>& ties);

}  // namespace caravan::plan
