#pragma once

#include <string>
#include <vector>

#include "search/explanation.h"

// What there is to say of a plan, as plain sentences. They hold users' names, which a page must escape.
namespace caravan::plan {

/// The explanation of the first of `plans`.
std::vector<std::string> findings(const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                                  const search::Explanation& explanation);

/// What every prediction for this problem rests on.
std::vector<std::string> assumptions(const estimate::Problem& problem);
/// Those of the assumptions that stand in the way of running the plan.
std::vector<std::string> plan_warnings(const estimate::Problem& problem);

/// What the layout has that no measured run has.
std::vector<std::string> unmeasured(const estimate::Problem& problem, const layout::Layout& layout);

}  // namespace caravan::plan
