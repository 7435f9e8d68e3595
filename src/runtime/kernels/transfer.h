#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>
#include <vector>

// Between the host and a device, which may be the host too.
namespace caravan::kernels {

/// It does not wait for the device: the allocator of pinned memory holds a buffer back until the copy out of it is
/// done.
inline at::Tensor upload(const at::Tensor& host, at::Device device) {
  if (device.is_cpu()) return host;
  const at::Tensor pinned = at::empty(host.sizes(), host.options().pinned_memory(true)).copy_(host);
  return pinned.to(device, host.scalar_type(), /*non_blocking=*/true);
}

template <typename T>
at::Tensor upload(const std::vector<T>& values, at::Device device) {
  const at::Tensor host = at::empty({std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
  std::ranges::copy(values, host.data_ptr<T>());
  return upload(host, device);
}

/// It waits for all that the calling thread has queued on the device.
template <typename T>
std::vector<T> download(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  const std::span values(host.data_ptr<T>(), host.numel());
  return {values.begin(), values.end()};
}

}  // namespace caravan::kernels
