#pragma once

#include "layout/layout.h"

// How many micro-batches' activations a schedule holds, in closed form. Replaying it gives the exact figure; these
// serve a search that has no time to.
namespace caravan::schedule {

/// A rank's peak, in units of all its chunks together, if those are equal.
double peak_held(const layout::Layout& layout, int micro_batches, int rank);

/// There is a moment at which each of a rank's chunks holds at least this many.
int surely_held(const layout::Layout& layout, int micro_batches, int chunk);

}  // namespace caravan::schedule
