#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// Cross-entropy in place, on the logits of the vocabulary from `first_column` on. A token with a negative target has
/// no loss. What is summarized is in fp32.
struct Logits {
  Path path;
  at::Tensor values_TV;
  at::Tensor targets_T;
  std::int64_t first_column = 0;

  /// Writes each token's log-sum-exp, and its target's logit, or 0 if that is not among these.
  void summarize(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T) const;
  /// Makes them the gradient of `scale` times the loss, given the log-sum-exp over the whole vocabulary.
  void to_gradient(const at::Tensor& log_sums_T, float scale) const;
};

/// As a scalar in double precision.
at::Tensor sum_of_losses(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T, const at::Tensor& targets_T);

struct Loss {
  /// The sum of the tokens' cross-entropies, as a scalar in double precision.
  at::Tensor sum;
  /// Of `scale` times that sum.
  at::Tensor dx_TD;
};

/// Projects to the vocabulary, takes the cross-entropy and goes straight back, adding to `dweight_VD` if that is
/// defined. The tuned and fused paths hold the logits of `chunk` tokens at a time.
Loss cross_entropy(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T,
                   float scale, std::int64_t chunk, const at::Tensor& dweight_VD);

/// That sum, without the way back.
at::Tensor cross_entropy_sum(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD,
                             const at::Tensor& targets_T, std::int64_t chunk);

}  // namespace caravan::kernels
