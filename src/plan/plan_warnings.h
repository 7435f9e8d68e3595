#pragma once

#include <string>
#include <vector>

#include "estimate/problem.h"

namespace caravan::plan {

/// Those of the assumptions that stand in the way of running the plan.
std::vector<std::string> plan_warnings(const estimate::Problem& problem);

}  // namespace caravan::plan
