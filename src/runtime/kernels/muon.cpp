#include "runtime/kernels/muon.h"

#include "runtime/kernels/linear.h"

namespace caravan::kernels {

at::Tensor orthogonalize(Path path, const at::Tensor& matrices) {
  constexpr double kLinear = 3.4445;
  constexpr double kCubic = -4.775;
  constexpr double kQuintic = 2.0315;
  constexpr double kLeastNorm = 1e-7;
  const bool is_tall = matrices.size(1) > matrices.size(2);
  const at::Tensor norms = matrices.norm(2, {1, 2}, true, at::kFloat).clamp_min_(kLeastNorm);
  at::Tensor x = (is_tall ? matrices.mT() : matrices).div(norms).to(matrices.scalar_type()).contiguous();
  for (int step = 0; step < 5; ++step) {
    const at::Tensor gram = batched_matmul(path, x, x.mT());
    const at::Tensor polynomial = batched_matmul(path, gram, gram).mul_(kQuintic).add_(gram, kCubic);
    x = batched_matmul(path, polynomial, x).add_(x, kLinear);
  }
  return is_tall ? x.mT() : x;
}

}  // namespace caravan::kernels
