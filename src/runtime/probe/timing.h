#pragma once

#include <ATen/ops/empty.h>

#include <functional>

#include "base/units.h"
#include "runtime/comm/group.h"
#include "runtime/train/backend.h"

namespace caravan::probe {

// Both time `work` on all ranks at once, as training would run it, and return the same figure on every rank.

/// For work that a rank does alone. It runs for a few short spells, and the median spell's mean time counts.
Seconds time_local(const comm::Group& world, const std::function<void()>& work);

/// For work that the ranks do together, and so must do equally often.
Seconds time_collective(const comm::Group& world, const std::function<void()>& work);

// What the probes of a device time their kernels on.

/// Of a GEMM.
inline std::int64_t largest_side(const train::Backend& backend) {
  if (backend.device().is_cpu()) return 1024;
  return backend.computes_on_cpu() ? 256 : 4096;
}

/// In fp32, and positive, so that they also serve as AdamW's variance. A GPU draws less power for constants, and
/// multiplies them faster than it does real data; a CPU does not care, and takes long to draw.
inline at::Tensor random_values(at::IntArrayRef shape, at::Device device) {
  const at::Tensor values = at::empty(shape, at::TensorOptions(device));
  return device.is_cpu() ? values.fill_(0.01) : values.uniform_(0, 0.02);
}

/// The same around zero, as weights and activations are.
inline at::Tensor random_operand(at::IntArrayRef shape, at::Device device, at::ScalarType type) {
  const at::Tensor values = random_values(shape, device);
  return (device.is_cpu() ? values : values.sub_(0.01)).to(type);
}

}  // namespace caravan::probe
