#pragma once

#include "runtime/kernels/attention.h"
#include "runtime/nn/layers.h"

namespace caravan::nn {

/// What every kind of attention does with this rank's heads: it turns them, and it attends.
class Heads {
 public:
  /// `heads` counts those of all ranks. `gain` multiplies the scores.
  Heads(const Context& context, int layer, std::int64_t heads, std::int64_t window, double gain = 1);

  const kernels::Rope& rope() const { return rope_; }
  kernels::Attended attend(const kernels::Qkv& inputs, const MicroBatch& batch) const;

 private:
  at::Tensor dropout_mask(const at::Tensor& q_THK, const MicroBatch& batch) const;

  std::int64_t heads_;
  Share share_;
  kernels::Path path_;
  kernels::AttentionOptions options_;
  kernels::Rope rope_;
  double dropout_;
  std::uint64_t seed_;
};

/// Between the projection and the heads: an RMS norm over all of a token's queries, and one over all its keys.
Segments norm_across_heads(const Context& context, int layer, const model::Attention& block);

}  // namespace caravan::nn
