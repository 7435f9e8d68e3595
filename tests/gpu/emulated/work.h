#pragma once

#include <ATen/core/Tensor.h>

#include "gpu/emulated/streams.h"
#include "gpu/emulated/trace.h"
#include "runtime/kernels/gpu/launch.h"

namespace caravan::emulated {

using kernels::gpu::Access;

inline bool on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.is_privateuseone(); }

/// One piece of work, on the calling thread's stream.
class Work {
 public:
  /// `kind` and `launches` are for the trace.
  Work(at::Device device, std::string_view kind, std::string_view name, int launches = 1);

  /// Where the host finds the tensor's first value; null if it has none.
  void* address(const at::Tensor& tensor, Access access);
  /// A tensor on the host with the same values.
  at::Tensor alias(const at::Tensor& tensor, Access access);
  /// A new tensor on the device, and its alias.
  std::pair<at::Tensor, at::Tensor> result(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);
  std::pair<at::Tensor, at::Tensor> result(at::IntArrayRef sizes, at::ScalarType type);

  /// Checks the guards of all that it was given, and enters it in the trace.
  void end();

 private:
  at::Device device_;
  TraceEntry entry_;
  std::vector<at::Tensor> operands_;
};

}  // namespace caravan::emulated
