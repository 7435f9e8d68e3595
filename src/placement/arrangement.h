#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "placement/rebalance.h"

namespace caravan::placement {

/// A placement while it is being changed, with its members' loads and the penalty for the change so far.
///
/// Loads and penalties are whole numbers of about a billionth of the total load. So sums neither drift nor depend on
/// the machine, and a sum of squares fits.
class Arrangement {
 public:
  using Units = std::int64_t;
  static constexpr int kEmpty = -1;

  /// `start` must outlive this, and the loads' sum must be above 0.
  Arrangement(const Placement& start, std::span<const double> loads, const ChangePenalties& penalties);

  const Placement& start() const { return start_; }
  int members() const { return start_.members(); }
  int width() const { return width_; }
  int owned() const { return owned_; }
  int member_of(int slot) const { return slot / width_; }
  bool is_redundant(int slot) const { return slot % width_ >= owned_; }

  /// The expert in each slot, or `kEmpty`.
  const std::vector<int>& table() const { return table_; }
  const std::vector<Units>& loads() const { return member_loads_; }
  const std::vector<int>& holders(int expert) const { return holders_[expert]; }
  bool holds(int member, int expert) const { return expert != kEmpty && holds_[cell(member, expert)] != 0; }
  bool is_foreign(int member, int expert) const { return expert != kEmpty && held_[cell(member, expert)] == 0; }

  /// It grows whenever the member's experts or their shares change.
  std::int64_t revision(int member) const { return revisions_[member]; }

  /// What each holder of the expert carries.
  Units share(int expert) const { return expert == kEmpty ? 0 : shares_[expert]; }
  /// The same if it had `more` holders than it has.
  Units share_with(int expert, int more) const { return loads_[expert] / (std::ssize(holders_[expert]) + more); }
  Units busiest() const { return std::ranges::max(member_loads_); }
  Units in_units(double load) const;

  Units move_penalty() const { return move_penalty_; }
  Units copy_penalty() const { return copy_penalty_; }
  Units arrival_penalty(int member, int expert) const { return is_foreign(member, expert) ? move_penalty_ : 0; }
  /// Of all moves and copies.
  Units penalty() const { return penalty_; }
  Units cost() const { return busiest() + penalty_; }

  /// Between two owner's slots or two redundant ones. Neither member may hold the other's expert.
  void swap(int slot, int other);
  /// Replaces what is in a redundant slot.
  void put(int slot, int expert);
  /// Goes back to an earlier `table()`.
  void restore(const std::vector<int>& table);

  /// Experts that stayed are back in their slots, as far as lists without gaps allow.
  Placement placement() const;

 private:
  std::size_t cell(int member, int expert) const { return member * loads_.size() + expert; }
  void vacate(int slot);
  void fill(int slot, int expert);
  void spread(int expert, int sign);

  const Placement& start_;
  int width_;
  int owned_;
  double total_;
  Units move_penalty_;
  Units copy_penalty_;
  Units penalty_ = 0;
  std::vector<int> table_;
  std::vector<Units> loads_;
  std::vector<Units> shares_;
  std::vector<Units> member_loads_;
  std::vector<std::int64_t> revisions_;
  std::vector<std::vector<int>> holders_;
  /// By member and expert: now, and at the start.
  std::vector<std::uint8_t> holds_;
  std::vector<std::uint8_t> held_;
};

}  // namespace caravan::placement
