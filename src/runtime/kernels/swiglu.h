#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"
#include "runtime/kernels/permutation.h"
#include "runtime/kernels/simd/rows.h"

namespace caravan::kernels {

using simd::Clamp;

/// activation(gate) x up x the routing weight, for rows that have the gate and the up projection side by side.
struct Swiglu {
  Path path;
  Activation activation;
  /// In fp32, for rows that are copies by `routed`. Undefined if the rows have no weights.
  at::Tensor weights_RW;
  Permutation routed;
  /// It goes with SiLU.
  std::optional<Clamp> clamp;
  /// If defined, each row first takes the bias of its route's slot.
  at::Tensor bias_E2F;
  at::Tensor slots_RW;

  at::Tensor forward(const at::Tensor& gate_up) const;
  /// In place: `gate_up` becomes its gradient, and `dactivated` the forward pass's result, which therefore need not be
  /// saved. Returns the weights' gradient.
  at::Tensor backward(const at::Tensor& gate_up, const at::Tensor& dactivated) const;
};

/// The definition. `weights` has one for each row, or is undefined.
at::Tensor plain_swiglu(Activation activation, const std::optional<Clamp>& clamp, const at::Tensor& gate_up,
                        const at::Tensor& weights);

}  // namespace caravan::kernels
