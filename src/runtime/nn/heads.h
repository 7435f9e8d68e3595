#pragma once

#include "runtime/nn/layers.h"

namespace caravan::nn {

/// Of one of the flow's heads, on a tensor-parallel rank.
struct HeadShape {
  std::int64_t count;
  std::int64_t width;
};

/// Under context parallelism: the flow's heads become this rank's share of them, for whole sequences. Heads that do not
/// divide among the ranks are copied until they do.
Segments trade_tokens_for_heads(const Context& context, const std::vector<HeadShape>& shapes);

/// What every kind of attention does between its projections.
struct CoreAttention {
  /// Of all ranks.
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t key_dim;
  std::int64_t value_dim;
  std::int64_t window = 0;
  /// Multiplies the scores.
  double gain = 1;
  bool has_sinks = false;
};
/// From queries, keys and values in the flow's heads, to the output in its rows.
Segments attend(const Context& context, int layer, const CoreAttention& shape);

/// Between the projection and the heads: an RMS norm over all of a token's queries, and one over all its keys.
Segments norm_across_heads(const Context& context, int layer, const model::Attention& block);

}  // namespace caravan::nn
