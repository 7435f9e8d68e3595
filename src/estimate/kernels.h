#pragma once

#include "estimate/problem.h"

// A profile's figures, for the kernels that the software's settings and its age choose.
namespace caravan::estimate {

framework::Speed speed_of(const Problem& problem);
framework::Footprint footprint_of(const Problem& problem, const layout::Layout& layout);

/// The library that does the work of `dispatch`.
framework::Dispatcher dispatcher_of(const Problem& problem, framework::Dispatch dispatch);

}  // namespace caravan::estimate
