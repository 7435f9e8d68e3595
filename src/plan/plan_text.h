#pragma once

#include <string>
#include <vector>

#include "search/explanation.h"
#include "search/remedies.h"
#include "search/search.h"

namespace caravan::plan {

/// "all-to-all", "pipeline wait"
std::string phase_label(schedule::Phase phase);

std::string estimate_text(const estimate::Problem& problem, const estimate::Plan& plan,
                          const std::vector<search::Remedy>& remedies,
                          const std::optional<search::Explanation>& explanation = std::nullopt);
std::string ranking_text(const estimate::Problem& problem, const search::Ranking& ranking,
                         const std::vector<search::Remedy>& remedies, const search::Explanation& explanation);

/// By how much a plan misses, and what would fit.
std::string shortfall_text(const estimate::Problem& problem, const estimate::Plan& plan,
                           const std::vector<search::Remedy>& remedies);

}  // namespace caravan::plan
