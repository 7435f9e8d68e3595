#pragma once

#include <vector>

#include "base/json_writer.h"
#include "search/explanation.h"
#include "search/remedies.h"
#include "search/search.h"

namespace caravan::plan {

Json layout_json(const estimate::Plan& plan, const layout::Job& job);
/// Keys end in "_s".
Json phases_json(const schedule::PhaseTimes& phases);
Json plan_json(const estimate::Plan& plan, const layout::Job& job);

// The whole answers of `estimate` and `plan`.
Json estimate_json(const estimate::Problem& problem, const estimate::Plan& plan,
                   const std::vector<search::Remedy>& remedies,
                   const std::optional<search::Explanation>& explanation = std::nullopt);
Json ranking_json(const estimate::Problem& problem, const search::Ranking& ranking,
                  const std::vector<search::Remedy>& remedies, const search::Explanation& explanation);

}  // namespace caravan::plan
