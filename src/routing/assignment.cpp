#include "routing/assignment.h"

#include <numeric>

namespace caravan::routing {
namespace {

/// A stable counting sort of entries by slot. `for_each` calls its argument with the slot, row and weight of each.
template <typename ForEach>
Assignment sort_by_slot(int slots, ForEach for_each) {
  Assignment assignment;
  assignment.offsets.assign(slots + 1, 0);
  for_each([&](int slot, std::int64_t, std::int64_t) { ++assignment.offsets[slot + 1]; });
  std::partial_sum(assignment.offsets.begin(), assignment.offsets.end(), assignment.offsets.begin());

  assignment.rows.resize(assignment.entries());
  assignment.weights.resize(assignment.entries());
  std::vector<std::int64_t> next = assignment.offsets;
  for_each([&](int slot, std::int64_t row, std::int64_t weight) {
    assignment.rows[next[slot]] = row;
    assignment.weights[next[slot]++] = weight;
  });
  return assignment;
}

}  // namespace

std::vector<std::int64_t> Assignment::counts() const {
  std::vector<std::int64_t> counts(slots());
  for (int slot = 0; slot < slots(); ++slot) counts[slot] = count(slot);
  return counts;
}

Assignment assign(std::span<const std::int64_t> choices, int top_k, const Placement& placement) {
  return sort_by_slot(placement.slots(), [&](auto entry) {
    for (std::int64_t i = 0; i < std::ssize(choices); ++i) {
      entry(placement.slot_of(ExpertId(static_cast<int>(choices[i]))), i / top_k, i);
    }
  });
}

Assignment assign_received(std::span<const std::int64_t> counts, int slots) {
  return sort_by_slot(slots, [&](auto entry) {
    std::int64_t row = 0;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      for (const std::int64_t end = row + counts[i]; row < end; ++row) entry(static_cast<int>(i % slots), row, row);
    }
  });
}

std::vector<std::int64_t> totals_by_member(std::span<const std::int64_t> counts, int members) {
  std::vector<std::int64_t> totals(members);
  for (std::size_t i = 0; i < counts.size(); ++i) totals[i / (counts.size() / members)] += counts[i];
  return totals;
}

}  // namespace caravan::routing
