#pragma once

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "placement/arrangement.h"

namespace caravan::placement {

/// Lowers the penalty of an arrangement plus its excess: the Euclidean norm of what members carry above a target.
///
/// Unlike the busiest load, the excess falls when one of several tied members is relieved, and when a hot expert's
/// copy overloads another member for a while.
class Descent {
 public:
  using Units = Arrangement::Units;

  explicit Descent(Arrangement& arrangement);

  Units target() const { return target_; }
  void aim_at(Units target) { target_ = target; }
  /// Copies experts, heaviest first and whether or not it pays, until no share is above `cap` or no slot is left.
  /// Until `lift_cap`, no copy is dropped if that would raise a share above it again.
  void cap_shares(Units cap, std::int64_t max_work);
  void lift_cap() { cap_ = std::numeric_limits<Units>::max(); }
  /// Makes the best change that takes load off the member, if any pays.
  bool relieve(int member);
  /// Makes the best change that takes back the slot's move or drops its copy, if any pays.
  bool take_back(int slot);
  /// About how many changes were weighed so far. It stands in for time, which would differ by machine.
  std::int64_t work() const { return work_; }

 private:
  /// Swaps `slot` with `other` if there is one, and otherwise puts `expert` there.
  struct Change {
    int slot = -1;
    int other = -1;
    int expert = Arrangement::kEmpty;
  };

  /// A member's owned slots. Any swap with a plain expert has the same penalty, so its share alone decides.
  struct Shelf {
    std::int64_t revision = -1;
    /// The experts that started here alone and have no copy, as share and slot, in rising order.
    std::vector<std::pair<Units, int>> plain;
    std::vector<int> others;
  };

  Units squared_excess(Units load) const { return load > target_ ? (load - target_) * (load - target_) : 0; }
  /// How the squared excess grows when `more` is added to `load`.
  Units growth(Units load, Units more) const { return squared_excess(load + more) - squared_excess(load); }

  void begin();
  /// Those that `member` may trade with: all, or in a large group the lightest, a few others in turn, and those that
  /// its experts came from.
  void choose_partners(int member);
  void choose_all_partners();
  const Shelf& shelf_of(int member);
  /// With what the change adds to the squared excess and to the penalty.
  void weigh(const Change& change, Units squares, Units penalty);
  void weigh_swaps(int slot, int partner, bool only_relief);
  void weigh_copies(int expert);
  void weigh_removal(int slot);
  /// How the squared excess grows if each of the expert's holders takes the share of one holder fewer, once those that
  /// also hold `eased` have had `ease` added to their loads.
  Units concentration(int expert, int eased = Arrangement::kEmpty, Units ease = 0) const;
  bool commit();

  Arrangement& now_;
  Units target_ = 0;
  Units cap_ = std::numeric_limits<Units>::max();
  std::int64_t work_ = 0;
  Units squares_ = 0;
  Change best_;
  double best_score_ = 0;
  std::vector<int> partners_;
  int next_in_turn_ = 0;
  std::vector<Shelf> shelves_;
  /// By evicted expert: `concentration`, and the call of `weigh_copies` that it holds for.
  std::vector<std::pair<Units, std::int64_t>> concentrations_;
  std::int64_t copy_calls_ = 0;
};

}  // namespace caravan::placement
