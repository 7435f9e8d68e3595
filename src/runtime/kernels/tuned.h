#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "runtime/kernels/simd/gemm.h"
#include "runtime/kernels/simd/rows.h"

// What the tuned paths share.
namespace caravan::kernels::tuned {

/// Calls `body(first, end)` on ranges of at least `grain`, on all threads. Inside another such call it uses one.
void parallel(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body);
int thread_count();

/// A grain for rows of `width` values that is worth a thread.
inline std::int64_t row_grain(std::int64_t width) {
  return 1 + (std::int64_t{1} << 15) / std::max<std::int64_t>(width, 1);
}

/// `simd::gemm` on all threads.
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, simd::Input a, simd::Input b, simd::Output c,
          simd::Store store);

/// The values of an fp32 CPU tensor whose last dimension is contiguous.
float* values(const at::Tensor& tensor);

// Such a tensor as rows along its first dimension.
inline simd::Input input(const at::Tensor& tensor) { return {values(tensor), tensor.stride(0)}; }
inline simd::Output output(const at::Tensor& tensor) { return {values(tensor), tensor.stride(0)}; }

/// Addresses a TD or THK tensor by token and head. An undefined one gives null.
struct Heads {
  explicit Heads(const at::Tensor& tensor)
      : data(tensor.defined() ? values(tensor) : nullptr),
        token_stride(tensor.defined() ? tensor.stride(0) : 0),
        head_stride(tensor.defined() ? tensor.stride(-2) : 0) {}
  float* at(std::int64_t token, std::int64_t head) const { return data + token * token_stride + head * head_stride; }

  float* data;
  std::int64_t token_stride;
  std::int64_t head_stride;
};

}  // namespace caravan::kernels::tuned
