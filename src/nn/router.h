#pragma once

#include "nn/layers.h"

namespace caravan::nn {

/// Normalises the hidden states into `rows`, and picks each token's experts and their weights.
///
/// The balancing loss is that of Switch Transformer, E x the sum over experts of (choices per token) x (mean
/// probability), taken for each sequence and layer and then averaged. Taken over a micro-batch, it would change with
/// the layout; over the global batch, it would need every forward pass to end before the first backward pass.
Segment router(const Context& context, int layer, const model::Moe& block);

}  // namespace caravan::nn
