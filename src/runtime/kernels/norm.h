#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// RMS normalisation over the last dimension of a TD tensor. On a CPU, or on the plain path, it takes THK views too.
struct RmsNorm {
  Path path;
  at::Tensor weight;
  float epsilon = 0;
  /// What the backward pass adds to, in fp32. Undefined if the weight is frozen.
  at::Tensor dweight;
  /// Is added to the weight.
  float offset = 0;

  /// A `residual` is first added to x, in place.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& residual = {}) const;

  /// Writes the gradient of x, plus `residual` if that is defined, to `dx`, which may be `dy`.
  void backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual, const at::Tensor& dx) const;
};

// On a GPU each block sums its own share of a weight's gradient, so that no order of blocks can change the result.
inline constexpr std::int64_t kMostPartialSums = 1024;
void add_partial_sums(const at::Tensor& sum, const at::Tensor& partials);

}  // namespace caravan::kernels
