#pragma once

#include <optional>
#include <string>

#include "search/search.h"

// Searches for callers to whom "impossible" and "does not fit" are answers, and not errors.
namespace caravan::search {

struct Attempt {
  /// The one to recommend, or else the nearest miss; nothing if no layout is legal.
  std::optional<estimate::Plan> plan;
  /// The rule that leaves no layout.
  std::string rule;
};

Attempt attempt(const estimate::Problem& problem, const layout::LayoutChoices& fixed);

/// Some plan that fits, though seldom the fastest. It is found quickly enough to try many jobs.
std::optional<estimate::Plan> lean_plan(const estimate::Problem& problem, layout::LayoutChoices fixed);

/// The counts that people ask for: 1, 2, 3, 4, 6, 8, 12 and so on, times `unit`, up to `most`.
std::vector<int> common_sizes(int unit, int most);

/// The largest job worth trying on a cluster.
int most_gpus(const cluster::Cluster& cluster);

}  // namespace caravan::search
