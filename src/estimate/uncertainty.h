#pragma once

#include "estimate/lessons.h"

// How far a real step may be from its prediction. The factors vary from one setup to the next, and each layout has an
// error of its own besides. The same spreads give a plan's range, and say how far the user's runs move each factor.
namespace caravan::estimate {

/// Between two measurements of one run's step.
inline constexpr double kNoise = 0.025;

/// Before any run of the user's.
Spreads spreads_of(const Problem& problem);
Spreads widened(Spreads spreads, const Spreads& by);

/// About how much of the step each factor scales. They overlap.
ByFactor shares_of(const Problem& problem, const Plan& plan);

/// With full kinship and likeness, and no weights.
Anchor anchor_of(const Problem& problem, const Plan& plan);
/// Of the errors of two steps. `other` has its kinship with `own`.
double covariance(const Spreads& spreads, const Anchor& own, const Anchor& other);

/// The standard deviation of the logarithm of one plan's real step time over another's.
double deviation_of_ratio(const Problem& problem, const Plan& first, const Plan& second);

/// The factor by which four of five real runs are at most slower or faster than the plan.
double likely_error(const Problem& problem, const Plan& plan);

}  // namespace caravan::estimate
