#pragma once

#include <optional>

#include "estimate/pipeline.h"

namespace caravan::search {

/// What a search may change about a layout.
struct Freedom {
  bool split = false;
  /// Under full recomputation, how many layers it applies to.
  bool recomputed = false;
};

/// Chooses each pipeline rank's layers, and how many of them it recomputes, so that the slowest rank is as fast as
/// memory allows, counting the embedding and the loss. This is a dynamic program over ranks and layers placed, on a
/// linear model of time and memory. Nothing if no choice fits, or if the best changes nothing.
std::optional<layout::Layout> balance(const estimate::Problem& problem, const estimate::Inventory& inventory,
                                      const layout::Layout& layout, const estimate::PartCosts& parts, Freedom freedom);

/// No chunk but the first and the last gets fewer layers than this, from `balance` or from an even split.
int fewest_layers_in_a_chunk(int layers, const layout::Layout& layout);

}  // namespace caravan::search
