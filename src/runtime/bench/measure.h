#pragma once

#include <functional>
#include <vector>

#include "base/units.h"
#include "runtime/comm/group.h"

// What the benchmarks share.
namespace caravan::bench {

/// Refuses a benchmark for which this machine's ranks, with `each`, would run out of memory.
void require_memory(const comm::Group& world, Bytes each);

/// The slowest member's time for `work`, which all start together.
Seconds time_together(const comm::Group& world, const std::function<void()>& work);

Seconds median(std::vector<Seconds> times);

}  // namespace caravan::bench
