#include "placement/load_history.h"

#include <algorithm>
#include <numeric>

#include "placement/rebalance.h"

namespace caravan::placement {
namespace {

constexpr std::size_t kRemembered = 8;
constexpr int kInterval = 4;
/// Routing drifts, so a gain is counted on for this many steps, or for as long as the run has lasted.
constexpr int kShortestHorizon = 50;
/// Of the mean member's load. Smaller gains are lost in the drift.
constexpr double kLeastGain = 0.04;
constexpr double kLeastGainOfAMove = 0.005;

int copies(const Placement& placement) {
  int count = -placement.experts();
  for (int member = 0; member < placement.members(); ++member)
    count += static_cast<int>(placement.experts_of(member).size());
  return count;
}

/// An expert whose copy becomes its owner has not moved, but its optimizer state must.
int transfers(const Placement& current, const Placement& next) {
  int owners = 0;
  for (int expert = 0; expert < current.experts(); ++expert) {
    owners += current.slots_of(ExpertId(expert)).front() != next.slots_of(ExpertId(expert)).front() ? 1 : 0;
  }
  return std::max(owners, experts_moved(current, next));
}

}  // namespace

void LoadHistory::record(std::vector<double> loads) {
  steps_.push_back(std::move(loads));
  if (steps_.size() > kRemembered) steps_.pop_front();
  ++recorded_;
}

std::vector<double> LoadHistory::mean_of(std::size_t first, std::size_t end) const {
  std::vector<double> mean(steps_.empty() ? 0 : steps_.front().size());
  for (std::size_t step = first; step < end; ++step) {
    for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += steps_[step][i] / static_cast<double>(end - first);
  }
  return mean;
}

std::optional<Placement> LoadHistory::propose(const Placement& current, const MigrationTimes& times,
                                              int steps_left) const {
  if (recorded_ % kInterval != 0 || steps_left == 0) return std::nullopt;
  const std::size_t half = steps_.size() / 2;
  const std::vector<double> older = mean_of(0, half);
  const double mean_load = std::reduce(older.begin(), older.end()) / current.members();
  const int horizon = std::min(steps_left, std::max(kShortestHorizon, recorded_));
  // In tokens a step. A move sends the weights and two moments; a copy gets weights and sends its gradient.
  const ChangePenalties change{
      .move = std::max(3 * times.transfer / times.token / horizon, kLeastGainOfAMove * mean_load),
      .copy = 2 * times.refreshes * times.transfer / times.token};
  const Placement next = rebalance(current, older, change);

  double gain = 0;
  for (std::size_t step = half; step < steps_.size(); ++step) {
    gain += std::ranges::max(member_loads(current, steps_[step])) - std::ranges::max(member_loads(next, steps_[step]));
  }
  gain = gain / static_cast<double>(steps_.size() - half) - change.copy * (copies(next) - copies(current));
  if (gain <= std::max(change.move * transfers(current, next), kLeastGain * mean_load)) return std::nullopt;
  return next;
}

}  // namespace caravan::placement
