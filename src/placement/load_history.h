#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/units.h"
#include "placement/placement.h"

namespace caravan::placement {

/// The planner's times for one layer's experts.
struct MigrationTimes {
  /// An expert's work on one token, forward and backward.
  Seconds token;
  /// Sending one expert's weights to another member. Its optimizer state is twice as much again.
  Seconds transfer;
  /// How often in a step a copy gets its weights, and sends its gradient back.
  int refreshes = 1;
};

/// One layer's loads in the last few steps, and whether they make a migration worth its cost.
class LoadHistory {
 public:
  LoadHistory() = default;
  LoadHistory(std::deque<std::vector<double>> steps, int recorded) : steps_(std::move(steps)), recorded_(recorded) {}

  /// The steps that it remembers, and how many it has seen.
  const std::deque<std::vector<double>>& steps() const { return steps_; }
  int recorded() const { return recorded_; }

  /// The routed tokens of each expert in one step, within one expert group.
  void record(std::vector<double> loads);
  /// The mean of the steps that it remembers.
  std::vector<double> mean() const { return mean_of(0, steps_.size()); }

  /// A placement whose gain repays the move, if there is one. It is fitted to the older half of the steps and judged by
  /// the newer half, so that noise moves nothing.
  std::optional<Placement> propose(const Placement& current, const MigrationTimes& times, int steps_left) const;

 private:
  std::vector<double> mean_of(std::size_t first, std::size_t end) const;

  std::deque<std::vector<double>> steps_;
  int recorded_ = 0;
};

}  // namespace caravan::placement
