#pragma once

#include <functional>

#include "base/units.h"
#include "runtime/comm/group.h"

namespace caravan::probe {

// Both time `work` on all ranks at once, as training would run it, and return the same figure on every rank.

/// For work that a rank does alone. It runs for a few short spells, and the median spell's mean time counts.
Seconds time_local(const comm::Group& world, const std::function<void()>& work);

/// For work that the ranks do together, and so must do equally often.
Seconds time_collective(const comm::Group& world, const std::function<void()>& work);

}  // namespace caravan::probe
