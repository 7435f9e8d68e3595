#pragma once

#include <optional>
#include <vector>

#include "search/attempt.h"
#include "search/bottleneck.h"
#include "search/what_if.h"

namespace caravan::search {

/// The share of a step that no two plans are told apart by.
inline constexpr double kTieFloor = 0.01;

/// Whether the gap between two plans is within the model's error. Time that both spend alike is wrong alike and
/// cancels, so the best plan's likely error applies only to the seconds by which their phases differ.
bool ties(const estimate::Plan& best, const estimate::Plan& other);

/// What there is to say about the first of some plans.
struct Explanation {
  /// The positions of the later plans that tie with it, counting the first as 0.
  std::vector<int> ties;
  Bottleneck bottleneck;
  /// None if it does not fit.
  std::vector<WhatIf> what_ifs;
  Effort effort = Effort::Nearby;
  /// If no measured run resembles it: the fastest plan under the same choices that one does resemble.
  std::optional<estimate::Plan> best_measured;
  /// The best that can be made of a layout that the user names.
  std::optional<Attempt> versus;
};

/// `plans` is a ranking under the choices `fixed`, or a single estimate.
Explanation explain(const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                    const layout::LayoutChoices& fixed = {}, Effort effort = Effort::Nearby);

}  // namespace caravan::search
