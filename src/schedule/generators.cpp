#include "schedule/generators.h"

#include <algorithm>

namespace caravan::schedule {

Schedule one_forward_one_backward(int ranks, int micro_batches) {
  Schedule schedule{.micro_batches = micro_batches};
  for (int rank = 0; rank < ranks; ++rank) {
    schedule.rank_of_stage.push_back(rank);
    auto& list = schedule.actions.emplace_back();
    list.reserve(2 * static_cast<std::size_t>(micro_batches));
    const int warm_up = std::min(ranks - 1 - rank, micro_batches);
    for (int i = 0; i < micro_batches + warm_up; ++i) {
      if (i < micro_batches) list.push_back({rank, Pass::Forward, i});
      if (i >= warm_up) list.push_back({rank, Pass::Backward, i - warm_up});
    }
  }
  return schedule;
}

Schedule generate(const layout::Layout& layout, int micro_batches) {
  return one_forward_one_backward(layout.pp, micro_batches);
}

}  // namespace caravan::schedule
