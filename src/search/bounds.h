#pragma once

#include "estimate/estimator.h"

namespace caravan::search {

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

}  // namespace caravan::search
