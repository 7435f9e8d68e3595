#include "placement/assignment.h"

#include <algorithm>
#include <numeric>

namespace caravan::placement {

Assignment assign(std::span<const int> routes, std::int64_t width, int slots) {
  Assignment assignment{std::vector<std::int64_t>(slots + 1)};
  for (const int slot : routes) {
    if (slot != kDropped) ++assignment.offsets[slot + 1];
  }
  std::partial_sum(assignment.offsets.begin(), assignment.offsets.end(), assignment.offsets.begin());

  assignment.rows.resize(assignment.entries());
  assignment.weights.resize(assignment.entries());
  std::vector<std::int64_t> next = assignment.offsets;
  for (std::int64_t i = 0; i < std::ssize(routes); ++i) {
    if (routes[i] == kDropped) continue;
    assignment.rows[next[routes[i]]] = i / width;
    assignment.weights[next[routes[i]]++] = i;
  }
  return assignment;
}

void drop_over_capacity(std::span<int> choices, std::span<const float> weights, int experts, std::int64_t capacity) {
  std::vector<std::size_t> order(choices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](std::size_t i) { return weights[i]; });
  std::vector<std::int64_t> taken(experts);
  for (const std::size_t i : order) {
    if (++taken[choices[i]] > capacity) choices[i] = kDropped;
  }
}

}  // namespace caravan::placement
