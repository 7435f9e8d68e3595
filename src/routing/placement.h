#pragma once

#include <vector>

#include "base/ids.h"

namespace caravan::routing {

/// Which expert sits in which slot of an expert-parallel group. Each member has the same number of slots, and slots
/// are numbered member by member.
class Placement {
 public:
  /// Member 0 holds the first experts, member 1 the next, and so on.
  static Placement in_order(int experts, int members);

  /// `table` lists the expert of each slot, and holds every expert once.
  Placement(std::vector<ExpertId> table, int members);

  int members() const { return members_; }
  int slots() const { return static_cast<int>(table_.size()); }
  int slots_per_member() const { return slots() / members_; }
  int slot_of(ExpertId expert) const { return slot_of_[expert.index()]; }
  std::vector<ExpertId> experts_of(int member) const;

 private:
  std::vector<ExpertId> table_;
  std::vector<int> slot_of_;
  int members_;
};

}  // namespace caravan::routing
