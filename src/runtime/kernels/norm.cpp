#include "runtime/kernels/norm.h"

#include "base/math.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using enum gpu::Access;
using tuned::Heads;

at::Tensor plain_norm(const at::Tensor& x, const at::Tensor& weight, float epsilon) {
  const at::Tensor wide = x.to(at::kFloat);
  return wide.mul(wide.square().mean(-1, true).add(epsilon).rsqrt()).mul(weight).to(x.scalar_type());
}

at::Tensor factors_of(const RmsNorm& norm) { return norm.weight.to(at::kFloat).add(norm.offset); }

std::int64_t head_count(const at::Tensor& x) { return x.dim() == 3 ? x.size(1) : 1; }

void backward_on_gpu(const RmsNorm& norm, const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual,
                     const at::Tensor& dx) {
  const std::int64_t blocks = std::min<std::int64_t>(gpu::a_warp_each(x.size(0)).x, kMostPartialSums);
  const at::Tensor partials = norm.dweight.defined() ? x.new_empty({blocks, x.size(1)}, at::kFloat) : at::Tensor();
  gpu::Launch launch(x);
  launch(gpu::NormBackward{launch.matrix(dy, Read), launch.matrix(x, Read), launch.matrix(residual, Read),
                           launch.matrix(norm.weight, Read), launch.matrix(dx, Write), launch.matrix(partials, Write),
                           x.size(0), static_cast<int>(x.size(1)), norm.epsilon, norm.offset},
         {blocks});
  if (partials.defined()) add_partial_sums(norm.dweight, partials);
}

}  // namespace

at::Tensor RmsNorm::forward(const at::Tensor& x, const at::Tensor& residual) const {
  if (gpu::runs(path, x)) {
    at::Tensor y = x.new_empty(x.sizes());
    gpu::Launch launch(x);
    launch(gpu::Norm{launch.matrix(x, residual.defined() ? Update : Read), launch.matrix(residual, Read),
                     launch.matrix(weight, Read), launch.matrix(y, Write), x.size(0), static_cast<int>(x.size(1)),
                     epsilon, offset},
           gpu::a_warp_each(x.size(0)));
    return y;
  }
  if (residual.defined()) x.add_(residual);
  const at::Tensor factors = factors_of(*this);
  if (path != Path::Tuned) return plain_norm(x, factors, epsilon);
  at::Tensor y = x.new_empty(x.sizes());
  const Heads in(x);
  const Heads out(y);
  const std::int64_t heads = head_count(x);
  const std::int64_t width = x.size(-1);
  const float* const scale = tuned::values(factors);
  const auto kernel = simd::rows().rms_norm;
  tuned::parallel(x.size(0), tuned::row_grain(heads * width), [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t t = first; t < end; ++t) {
      for (std::int64_t h = 0; h < heads; ++h) kernel(in.at(t, h), scale, epsilon, out.at(t, h), width);
    }
  });
  return y;
}

void RmsNorm::backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual,
                       const at::Tensor& dx) const {
  if (gpu::runs(path, x)) return backward_on_gpu(*this, dy, x, residual, dx);
  const at::Tensor factors = factors_of(*this);
  if (path != Path::Tuned) {
    const at::Tensor input = x.detach().requires_grad_();
    const at::Tensor scale = factors.detach().requires_grad_(dweight.defined());
    plain_norm(input, scale, epsilon).backward(dy);
    dx.copy_(residual.defined() ? input.grad().add(residual) : input.grad());
    if (dweight.defined()) dweight.add_(scale.grad());
    return;
  }
  const Heads gradient(dy);
  const Heads in(x);
  const Heads extra(residual);
  const Heads out(dx);
  const std::int64_t tokens = x.size(0);
  const std::int64_t heads = head_count(x);
  const std::int64_t width = x.size(-1);
  const float* const scale = tuned::values(factors);
  const auto kernel = simd::rows().rms_norm_backward;

  // Each block of tokens sums its own weight gradient, so the result does not depend on the number of threads.
  constexpr std::int64_t kBlock = 64;
  const at::Tensor partial = x.new_zeros({ceil_div(tokens, kBlock), width});
  const simd::Output sums = tuned::output(partial);
  tuned::parallel(partial.size(0), 1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t t = first * kBlock; t < std::min(tokens, end * kBlock); ++t) {
      for (std::int64_t h = 0; h < heads; ++h) {
        kernel(gradient.at(t, h), in.at(t, h), scale, epsilon, extra.at(t, h), out.at(t, h),
               sums.stored_row(t / kBlock), width);
      }
    }
  });
  if (!dweight.defined()) return;
  for (std::int64_t i = 0; i < partial.size(0); ++i)
    simd::rows().add(tuned::values(dweight), sums.stored_row(i), width);
}

void add_partial_sums(const at::Tensor& sum, const at::Tensor& partials) {
  gpu::Launch launch(sum);
  launch(gpu::SumRows{launch.values<float>(partials, Read), launch.values<float>(sum, Update),
                      static_cast<int>(partials.size(0)), static_cast<int>(partials.size(1))},
         {ceil_div<gpu::Index>(partials.size(1), gpu::kLanes)});
}

}  // namespace caravan::kernels
