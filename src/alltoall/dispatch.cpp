#include "alltoall/dispatch.h"

#include <algorithm>

namespace caravan::alltoall {

Algorithm dispatch_algorithm(const Topology& topology, bool deduplicate) {
  const int nodes = count_nodes(topology);
  return deduplicate && nodes > 1 && nodes < std::ssize(topology) ? Algorithm::TwoLevel : Algorithm::Direct;
}

double chance_of_any(double some, int experts, int top_k) {
  double none = 1;
  for (int i = 0; i < top_k; ++i) none *= std::max(experts - some - i, 0.0) / (experts - i);
  return 1 - none;
}

}  // namespace caravan::alltoall
