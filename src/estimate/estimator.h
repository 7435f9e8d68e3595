#pragma once

#include <vector>

#include "estimate/inventory.h"
#include "estimate/layer.h"
#include "estimate/pipeline.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::estimate {

/// Predicts the memory and the step time of layouts for one problem, which must outlive it.
class Estimator {
 public:
  explicit Estimator(const Problem& problem) : problem_(problem), inventory_(problem) {}

  /// The layout must be legal.
  Plan estimate(const layout::Layout& layout) const;

  /// By name, in the order in which they first run.
  std::vector<OperationCost> operations(const layout::Layout& layout) const;

  /// With at most that many micro-batches, unless the pipeline needs more to fill.
  Timeline timeline(const Plan& plan, int most_micro_batches) const;

  // The steps of `estimate`, so that a search can share the early ones between layouts and skip the late ones.

  /// Depends only on tp, cp, ep, etp, sequence parallelism and the micro-batch.
  PartCosts estimate_parts(const layout::Layout& layout, RecomputeScope scope, bool under_autocast = false) const;
  /// Adds what depends on the rest of the layout. Only the all-to-all gets shorter by it.
  PartCosts in_context(PartCosts parts, const layout::Layout& layout) const;
  const Inventory& inventory() const { return inventory_; }
  PipelineEstimator pipeline(const layout::Layout& layout, const PartCosts& parts) const {
    return {problem_, inventory_, layout, parts};
  }

  /// The whole model on one GPU; with `kept`, of the layers without recomputation.
  Cost sum(const PartCosts& parts, bool kept = false) const;

 private:
  const Problem& problem_;
  Inventory inventory_;
};

}  // namespace caravan::estimate
