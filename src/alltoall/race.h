#pragma once

#include <vector>

#include "alltoall/hop_plan.h"
#include "base/units.h"

namespace caravan::alltoall {

/// Finds the fastest of some algorithms by timing them in turn, and dropping those that are clearly behind.
/// Ranks that record the same times reach the same verdict.
class Race {
 public:
  /// The first is the incumbent: it wins unless another is a tenth faster.
  explicit Race(const std::vector<Algorithm>& candidates);

  bool decided() const { return runners_.size() == 1; }
  /// The one to time next; once decided, the winner.
  Algorithm next() const { return runners_[turn_].algorithm; }
  /// The time that `next` took.
  void record(Seconds time);

 private:
  struct Runner {
    Algorithm algorithm{};
    double handicap = 1;
    /// In increasing order.
    std::vector<Seconds> times;

    Seconds typical() const { return times[(times.size() - 1) / 2]; }
  };

  void end_round();

  std::vector<Runner> runners_;
  std::size_t turn_ = 0;
};

}  // namespace caravan::alltoall
