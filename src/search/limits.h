#pragma once

#include "estimate/problem.h"

namespace caravan::search {

/// The share of memory that a recommended plan keeps free: what the error of its prediction calls for.
double default_headroom(const estimate::Problem& problem);

/// Whether a legal layout keeps to the problem's limits, memory aside.
bool is_within_limits(const estimate::Problem& problem, const layout::Layout& layout);

}  // namespace caravan::search
