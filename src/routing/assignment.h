#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "routing/placement.h"

namespace caravan::routing {

/// The rows that each expert slot works on, with no padding and none dropped. Slot s has the entries from
/// `offsets[s]` up to `offsets[s + 1]`, and reads no row twice.
struct Assignment {
  std::vector<std::int64_t> offsets{0};
  /// For each entry, the row of the input that it reads, and the row of the output that it adds to.
  std::vector<std::int64_t> rows;
  /// For each entry, the index of its routing weight.
  std::vector<std::int64_t> weights;

  int slots() const { return static_cast<int>(offsets.size()) - 1; }
  std::int64_t entries() const { return offsets.back(); }
  std::int64_t count(int slot) const { return offsets[slot + 1] - offsets[slot]; }
  std::vector<std::int64_t> counts() const;
};

/// What a dispatch did, for the combine and the backward pass to retrace.
struct DispatchRecord {
  /// The sender's rows, over the slots of the whole group.
  std::shared_ptr<const Assignment> origin;
  /// Rows to and from each member.
  std::vector<std::int64_t> sent;
  std::vector<std::int64_t> received;
};

/// From the router's choices: `top_k` experts for each token in turn. Weights are indexed like the choices.
Assignment assign(std::span<const std::int64_t> choices, int top_k, const Placement& placement);

/// For rows that arrived member by member, each member's in slot order. `counts` has one entry for each member and
/// slot, in that order. Weights are indexed like the rows.
Assignment assign_received(std::span<const std::int64_t> counts, int slots);

/// Sums counts by member, from counts by member and slot.
std::vector<std::int64_t> totals_by_member(std::span<const std::int64_t> counts, int members);

}  // namespace caravan::routing
