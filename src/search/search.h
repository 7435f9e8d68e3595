#pragma once

#include <cstdint>
#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::search {

struct Ranking {
  /// The fastest that fit, best first. If none fits, those that miss by least.
  std::vector<estimate::Plan> plans;
};

enum class Mode {
  /// Skips layouts that a lower bound rules out. The answer is the same.
  Pruned,
  Exhaustive,
  /// Pruned, and gives no plans at all if none fits.
  FittingOnly
};

/// Refuses, as bad input, choices that leave no legal layout.
Ranking search(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top, Mode mode = Mode::Pruned);

/// The fastest plans that fit, but none whose step takes longer than `limit`. A tight limit makes the search quick.
Ranking search_within(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top, Seconds limit);
std::optional<estimate::Plan> fastest_within(const estimate::Problem& problem, const layout::LayoutChoices& fixed,
                                             Seconds limit);
/// What is good enough to compare many jobs by.
inline constexpr double kSurveyGap = 0.02;
/// A plan within `gap` of that one's time, which is found sooner.
std::optional<estimate::Plan> nearly_fastest_within(const estimate::Problem& problem,
                                                    const layout::LayoutChoices& fixed, Seconds limit, double gap);

}  // namespace caravan::search
