#pragma once

#include <string>
#include <vector>

#include "estimate/problem.h"

namespace caravan::plan {

/// What a prediction rests on and the user may not have said, one sentence each.
std::vector<std::string> assumptions(const estimate::Problem& problem);

}  // namespace caravan::plan
