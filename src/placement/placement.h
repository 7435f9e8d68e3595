#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/ids.h"

namespace caravan::placement {

/// Which expert sits in which slot of an expert-parallel group.
///
/// Each member owns the same number of experts, in its first slots, and keeps their optimizer state. Its redundant
/// slots may hold copies of other members' experts. Slots are numbered member by member, empty ones included.
class Placement {
 public:
  /// Member 0 owns the first experts, member 1 the next, and so on. There are no copies.
  static Placement in_order(int experts, int members, int redundant = 0);

  /// For each member, the experts that it owns and then at most `redundant` copies. None stands twice in one list.
  Placement(std::vector<std::vector<ExpertId>> lists, int experts, int redundant);

  int members() const { return static_cast<int>(lists_.size()); }
  int experts() const { return static_cast<int>(slots_of_.size()); }
  int owned_per_member() const { return experts() / members(); }
  int redundant_per_member() const { return redundant_; }
  int slots_per_member() const { return owned_per_member() + redundant_; }
  int slots() const { return members() * slots_per_member(); }

  const std::vector<ExpertId>& experts_of(int member) const { return lists_[member]; }
  /// The owner's slot comes first.
  const std::vector<int>& slots_of(ExpertId expert) const { return slots_of_[expert.index()]; }

  bool operator==(const Placement&) const = default;

 private:
  std::vector<std::vector<ExpertId>> lists_;
  std::vector<std::vector<int>> slots_of_;
  int redundant_;
};

/// The rows that each expert slot works on, with no padding. Slot s has the entries from `offsets[s]` up to
/// `offsets[s + 1]`.
struct Assignment {
  std::vector<std::int64_t> offsets{0};
  /// For each entry, the row of the input that it reads, and the row of the output that it adds to.
  std::vector<std::int64_t> rows;
  /// For each entry, the index of its route, and so of its routing weight.
  std::vector<std::int64_t> weights;

  int slots() const { return static_cast<int>(offsets.size()) - 1; }
  std::int64_t entries() const { return offsets.back(); }
  std::int64_t count(int slot) const { return offsets[slot + 1] - offsets[slot]; }
};

/// A choice that is not carried out.
inline constexpr int kDropped = -1;

/// A stable sort by slot. Each row in turn has `width` routes, each a slot or `kDropped`.
Assignment assign(std::span<const int> routes, std::int64_t width, int slots);

/// Drops an expert's lightest choices beyond `capacity`.
void drop_over_capacity(std::span<int> choices, std::span<const float> weights, int experts, std::int64_t capacity);

}  // namespace caravan::placement
