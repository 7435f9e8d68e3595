#pragma once

#include "estimate/plan.h"
#include "estimate/problem.h"

// How far published runs stand behind a prediction.
namespace caravan::estimate {

/// Whether published runs of the framework have used a layout of this kind.
bool resembles_measured_runs(const Problem& problem, const layout::Layout& layout);

/// The factor by which four of five real runs are at most slower or faster than the plan.
double likely_error(const Problem& problem, const Plan& plan);

}  // namespace caravan::estimate
