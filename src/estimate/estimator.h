#pragma once

#include <vector>

#include "estimate/cost.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "model/operations.h"

namespace caravan::estimate {

/// Predicts the memory and the step time of layouts for one problem, which must outlive it.
class Estimator {
 public:
  explicit Estimator(const Problem& problem);

  /// The layout must be legal.
  Plan estimate(const layout::Layout& layout) const;

 private:
  std::vector<Cost> stage_costs(const Pricer& pricer, const std::vector<layout::LayerRange>& ranges) const;

  const Problem& problem_;
  /// Equal layers are priced once.
  std::vector<model::Operations> distinct_layers_;
  std::vector<std::size_t> kind_of_layer_;
  Flops flops_per_token_;
};

}  // namespace caravan::estimate
