#pragma once

#include "layout/layout.h"
#include "schedule/schedule.h"

namespace caravan::schedule {

/// One stage to a rank. Each warms up with as many forward passes as there are stages after it, then alternates.
Schedule one_forward_one_backward(int ranks, int micro_batches);

/// The schedule that a layout asks for.
Schedule generate(const layout::Layout& layout, int micro_batches);

}  // namespace caravan::schedule
