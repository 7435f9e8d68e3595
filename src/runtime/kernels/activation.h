#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

// The definitions, for any device.
at::Tensor activate(Activation activation, const at::Tensor& x);
/// The gradient of x, from that of its activation.
at::Tensor through_activation(Activation activation, const at::Tensor& dy, const at::Tensor& x);

/// x times the activation of a gate, both THK views.
struct Gate {
  Path path;
  Activation activation;

  at::Tensor forward(const at::Tensor& x, const at::Tensor& gate) const;
  /// Makes `dy` the gradient of x, and returns that of the gate.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& gate) const;
};

}  // namespace caravan::kernels
