#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "estimate/estimator.h"
#include "estimate/pipeline.h"
#include "estimate/plan.h"

namespace caravan::search {

/// A lower bound on a pipeline's step by the time that micro-batches travel, under any schedule of one depth.
class Travel {
 public:
  Travel(const estimate::Problem& problem, const layout::Layout& deep);

  /// `work` is that of one micro-batch through the whole model.
  Seconds time(const layout::Layout& layout, Seconds work) const;

 private:
  const estimate::Problem& problem_;
  /// Of a message's way from the first rank to the last, and from there to the first.
  Seconds down_;
  Seconds around_;
};

/// Lower bounds on the plans of a layout, which hold for every split of its layers that the search may choose.
/// One object serves all the schedules that leave the parts' costs the same.
class Bounds {
 public:
  /// `instant` is the problem with links of no latency, in which a rank's update is convex in what it holds.
  Bounds(const estimate::Problem& instant, const estimate::Estimator& estimator, const estimate::PartCosts& parts,
         int ranks);

  Seconds time(const layout::Layout& layout) const;
  Bytes shortfall(const layout::Layout& layout) const;

 private:
  int fewest_layers(const layout::Layout& layout) const;

  const estimate::Problem& problem_;
  /// Of one micro-batch through the whole model, with the quickest choice of recomputation.
  Seconds work_;
  /// The mean rank, with the most recomputation.
  estimate::Cost mean_;
  // The least of any one layer.
  Seconds layer_work_;
  Seconds layer_forward_;
  Bytes layer_saved_;
};

/// The best plans so far, shared by the threads of a search. The order in which plans come makes no difference.
class Leaderboard {
 public:
  /// A `limit` on the step time needs `fitting_only`. Once it is full, a plan must promise to gain more than `gap`.
  Leaderboard(int top, bool fitting_only, std::optional<Seconds> limit = std::nullopt, double gap = 0);

  /// Whether a plan that scores no better than `floor` could still get a place.
  bool admits(estimate::Score floor) const;
  void offer(estimate::Plan plan);
  std::vector<estimate::Plan> take() { return std::move(plans_); }

 private:
  std::size_t top_;
  double gap_;
  std::mutex mutex_;
  std::vector<estimate::Plan> plans_;
  // The score to beat. Each only ever falls, so a stale value admits too much, never too little.
  std::atomic<double> most_shortfall_;
  /// Of plans that fit.
  std::atomic<double> most_time_;
};

}  // namespace caravan::search
