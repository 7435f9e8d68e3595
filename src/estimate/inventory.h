#pragma once

#include <vector>

#include "estimate/problem.h"
#include "layout/split.h"
#include "model/operations.h"

namespace caravan::estimate {

/// A model's operations, with equal layers listed once.
struct Inventory {
  explicit Inventory(const Problem& problem);

  /// How many layers of a kind lie in a range.
  int count(std::size_t kind, layout::LayerRange range) const {
    return before_[kind][range.end()] - before_[kind][range.first];
  }

  model::Operations embedding;
  std::vector<model::Operations> kinds;
  std::vector<std::size_t> kind_of_layer;
  model::Operations head;
  model::Operations mtp_layers;
  Flops flops_per_token;

 private:
  /// By kind, how many such layers come before each position.
  std::vector<std::vector<int>> before_;
};

/// The layers of each chunk: the layout's own, or else as the framework would deal them by itself.
std::vector<int> split_of(const Problem& problem, const Inventory& inventory, const layout::Layout& layout);

}  // namespace caravan::estimate
