#pragma once

#include "search/search.h"

namespace caravan::search {

/// The ranking of `search`, led by the plan to recommend. That is the fastest, unless others tie with it: then it is
/// one that resembles measured runs, and of those that are as good as equally fast, the one with the most room. It does
/// not depend on `top`.
Ranking rank_for_launch(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top,
                        Mode mode = Mode::Pruned);

/// Nothing if measured runs resemble `best` itself, or no plan that fits. Otherwise the fastest that they resemble.
std::optional<estimate::Plan> measured_alternative(const estimate::Problem& problem, const layout::LayoutChoices& fixed,
                                                   const estimate::Plan& best);

}  // namespace caravan::search
