#pragma once

#include "runtime/train/optimizer.h"

namespace caravan::train {

/// One step of Muon on a bucket of matrices, which also clears their gradients: Nesterov's momentum, orthogonalized,
/// and scaled to the size of an AdamW update, so that one rate serves both (arXiv 2502.16982).
///
/// A matrix is orthogonalized whole, however the layout cuts it, and by only one of its holders. So all the holders,
/// and the ranks that hold the other slices, call this together. A `gradient_scale` that is not a number changes no
/// state.
void muon_update(const BucketState& state, const Recipe& recipe, int step, const at::Tensor& gradient_scale);

}  // namespace caravan::train
