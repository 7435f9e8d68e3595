#include "runtime/bench/measure.h"

#include <algorithm>

#include "base/error.h"
#include "base/machine.h"
#include "base/stopwatch.h"
#include "runtime/probe/probe.h"

namespace caravan::bench {

void require_memory(const comm::Group& world, Bytes each) {
  const Bytes needed = each * probe::Hosts(world).ranks_here();
  if (needed > machine_memory()) {
    throw InputError("the ranks of this machine would need {}, but it has {}", to_string(needed),
                     to_string(machine_memory()));
  }
}

Seconds time_together(const comm::Group& world, const std::function<void()>& work) {
  world.barrier();
  const Stopwatch stopwatch;
  work();
  return std::ranges::max(world.all_gather_value(stopwatch.elapsed()));
}

Seconds median(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

}  // namespace caravan::bench
