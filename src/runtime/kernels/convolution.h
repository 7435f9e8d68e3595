#pragma once

#include "runtime/kernels/attention.h"

namespace caravan::kernels {

/// A causal convolution of each channel of a THK view within its document, and then an activation.
struct Convolution {
  Path path;
  Activation activation;
  /// A row for each channel, with the earliest tap first.
  at::Tensor weight;
  /// What the backward pass adds to, in fp32. Undefined if the weight is frozen.
  at::Tensor dweight;
  std::int64_t seq = 0;
  Documents documents;

  at::Tensor forward(const at::Tensor& x_THK) const;
  /// Returns the gradient of x. It may overwrite `dy_THK`, which is contiguous.
  at::Tensor backward(const at::Tensor& dy_THK, const at::Tensor& x_THK) const;
};

}  // namespace caravan::kernels
