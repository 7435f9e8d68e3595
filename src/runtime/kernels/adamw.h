#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

struct AdamW {
  /// Counts from 1.
  int step = 1;
  double learning_rate = 0;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
};

/// Flat tensors of one size, in fp32.
struct AdamWState {
  at::Tensor value;
  at::Tensor gradient;
  at::Tensor mean;
  at::Tensor variance;
  /// If defined, it gets the new value in its own type.
  at::Tensor copy;
};

/// One update, which also clears the gradient. All but the plain path make a single pass over memory.
/// `gradient_scale` is a scalar in fp32 on the same device, so the host need not know how the gradient is clipped. If
/// it is not a number, nothing but the gradient changes.
void adamw(Path path, const AdamW& settings, const at::Tensor& gradient_scale, const AdamWState& state);

/// Of a flat tensor in fp32, as a scalar in double precision on its device.
at::Tensor sum_of_squares(Path path, const at::Tensor& x);

}  // namespace caravan::kernels
