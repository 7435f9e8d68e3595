#include "placement/placement.h"

#include <algorithm>
#include <numeric>

namespace caravan::placement {

Placement Placement::in_order(int experts, int members, int redundant) {
  std::vector<std::vector<ExpertId>> lists(members);
  for (int i = 0; i < experts; ++i) lists[i / (experts / members)].emplace_back(i);
  return {std::move(lists), experts, redundant};
}

Placement::Placement(std::vector<std::vector<ExpertId>> lists, int experts, int redundant)
    : lists_(std::move(lists)), slots_of_(experts), redundant_(redundant) {
  for (int member = 0; member < members(); ++member) {
    for (int place = 0; place < std::ssize(lists_[member]); ++place) {
      std::vector<int>& slots = slots_of_.at(lists_[member][place].index());
      slots.insert(place < owned_per_member() ? slots.begin() : slots.end(), member * slots_per_member() + place);
    }
  }
}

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
