#include "runtime/kernels/tuned.h"

#include <ATen/Parallel.h>

#include "base/math.h"

namespace caravan::kernels::tuned {

void parallel(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body) {
  at::parallel_for(0, count, grain, body);
}

int thread_count() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

void gemm(std::int64_t m, std::int64_t n, std::int64_t k, simd::Input a, simd::Input b, simd::Output c,
          simd::Store store) {
  constexpr std::int64_t kProductsPerThread = 1 << 20;
  const std::int64_t threads = std::min<std::int64_t>(thread_count(), m * n * k / kProductsPerThread);
  if (threads <= 1) return simd::gemm(m, n, k, a, b, c, store);

  // Each thread packs its own columns of b, so a split by columns repeats no work.
  constexpr std::int64_t kColumns = 64;
  std::int64_t across = std::min(threads, ceil_div(n, kColumns));
  while (threads % across != 0) --across;
  const std::int64_t width = round_up(ceil_div(n, across), kColumns);
  const std::int64_t height = ceil_div(m, threads / across);
  parallel(threads, 1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t part = first; part < end; ++part) {
      const std::int64_t i = part / across * height;
      const std::int64_t j = part % across * width;
      if (i >= m || j >= n) continue;
      simd::gemm(std::min(height, m - i), std::min(width, n - j), k, a.from(i, 0), b.from(0, j), c.from(i, j), store);
    }
  });
}

float* values(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && (tensor.numel() == 0 || tensor.size(-1) == 1 || tensor.stride(-1) == 1),
              "a tuned kernel needs a CPU tensor with contiguous rows");
  return tensor.data_ptr<float>();
}

}  // namespace caravan::kernels::tuned
