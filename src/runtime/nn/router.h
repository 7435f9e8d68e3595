#pragma once

#include "runtime/nn/expert_bank.h"

namespace caravan::nn {

/// Picks each row's experts and their weights, and leaves each sequence's counts in the flow's sums.
///
/// The balancing loss is that of Switch Transformer, E x the sum over experts of (choices per token) x (mean
/// probability), taken for each sequence and layer and then averaged. Taken over a micro-batch, it would change with
/// the layout; over the global batch, it would need every forward pass to end before the first backward pass.
Segment router(const Context& context, const ExpertBank& bank, const model::Moe& block);

}  // namespace caravan::nn
