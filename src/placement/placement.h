#pragma once

#include <vector>

#include "base/ids.h"

namespace caravan::placement {

/// Which expert sits in which slot of an expert-parallel group.
///
/// Each member owns the same number of experts, in its first slots, and keeps their optimizer state. Its spare slots
/// may hold copies of other members' experts. Slots are numbered member by member, empty ones included.
class Placement {
 public:
  /// Member 0 owns the first experts, member 1 the next, and so on. There are no copies.
  static Placement in_order(int experts, int members, int spare = 0);

  /// For each member, the experts that it owns and then at most `spare` copies. None stands twice in one list.
  Placement(std::vector<std::vector<ExpertId>> lists, int experts, int spare);

  int members() const { return static_cast<int>(lists_.size()); }
  int experts() const { return static_cast<int>(slots_of_.size()); }
  int owned_per_member() const { return experts() / members(); }
  int spare_per_member() const { return spare_; }
  int slots_per_member() const { return owned_per_member() + spare_; }
  int slots() const { return members() * slots_per_member(); }

  const std::vector<ExpertId>& experts_of(int member) const { return lists_[member]; }
  /// The owner's slot comes first.
  const std::vector<int>& slots_of(ExpertId expert) const { return slots_of_[expert.index()]; }

  bool operator==(const Placement&) const = default;

 private:
  std::vector<std::vector<ExpertId>> lists_;
  std::vector<std::vector<int>> slots_of_;
  int spare_;
};

}  // namespace caravan::placement
