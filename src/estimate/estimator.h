#pragma once

#include <vector>

#include "estimate/inventory.h"
#include "estimate/layer_pricer.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::estimate {

/// What each part of the model costs under one layout.
struct PartCosts {
  Cost embedding;
  /// By kind of layer.
  std::vector<Cost> layers;
  /// With the predictors.
  Cost head;
};

/// Predicts the memory and the step time of layouts for one problem, which must outlive it.
class Estimator {
 public:
  explicit Estimator(const Problem& problem) : problem_(problem), inventory_(problem) {}

  /// The layout must be legal.
  Plan estimate(const layout::Layout& layout) const;

  /// By name, in the order in which they first run.
  std::vector<OperationCost> operations(const layout::Layout& layout) const;

  const Inventory& inventory() const { return inventory_; }

 private:
  PartCosts price_parts(const layout::Layout& layout, Redo redo) const;
  Plan assemble(const layout::Layout& layout, const PartCosts& parts) const;

  const Problem& problem_;
  Inventory inventory_;
};

}  // namespace caravan::estimate
