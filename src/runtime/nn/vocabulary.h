#pragma once

#include "runtime/nn/layers.h"

// The embedding and the head. Tensor parallelism gives each rank a share of the vocabulary. At depth 0 they are the
// model's own, and after that those of its MTP layers, which share its tables and are each one token further on.
namespace caravan::nn {

/// Leaves this rank's tokens' embeddings in the rows.
Segments look_up(const Context& context, int depth);

const Parameter& head_table(const Context& context);
/// From the normalised rows to the loss. Of the flow, only what lies aside stays. The backward pass needs no incoming
/// gradient.
Segments loss(const Context& context, const Parameter& table, int depth);

}  // namespace caravan::nn
