#include "runtime/kernels/adamw.h"

#include <cmath>
#include <numeric>

#include "base/math.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

/// Threads divide whole blocks, so that results do not depend on their number.
constexpr Index kBlock = 4096;

void adamw_on_gpu(const simd::AdamStep& step, const at::Tensor& gradient_scale, const AdamWState& state) {
  gpu::Launch launch(state.copy.defined() ? state.copy : state.value);
  const gpu::AdamWStep arguments{launch.matrix(state.value, Update),
                                 launch.matrix(state.gradient, Update),
                                 launch.matrix(state.mean, Update),
                                 launch.matrix(state.variance, Update),
                                 launch.matrix(state.copy, Write),
                                 launch.values<float>(gradient_scale, Read),
                                 state.value.numel(),
                                 step.beta1,
                                 step.beta2,
                                 step.keep,
                                 step.step_size,
                                 step.variance_scale,
                                 step.epsilon};
  launch(arguments, gpu::a_thread_each(launch.packs(state.value.numel())));
}

at::Tensor sum_of_squares_on_gpu(const at::Tensor& x) {
  // Enough blocks to fill a GPU, and few enough values for each thread to sum them in fp32.
  const Index blocks = std::max(std::min<Index>(ceil_div(x.numel(), kBlock), 2048), x.numel() >> 20U);
  const at::Tensor sums = x.new_empty({blocks}, at::kDouble);
  gpu::Launch launch(x);
  launch(gpu::SumOfSquares{launch.matrix(x, Read), launch.values<double>(sums, Write), x.numel()}, {blocks});
  return sums.sum();
}

}  // namespace

void adamw(Path path, const AdamW& settings, const at::Tensor& gradient_scale, const AdamWState& state) {
  const auto narrow = [](double number) { return static_cast<float>(number); };
  simd::AdamStep step{.beta1 = narrow(settings.beta1),
                      .beta2 = narrow(settings.beta2),
                      .keep = narrow(1 - settings.learning_rate * settings.weight_decay),
                      .step_size = narrow(settings.learning_rate / (1 - std::pow(settings.beta1, settings.step))),
                      .variance_scale = narrow(1 / std::sqrt(1 - std::pow(settings.beta2, settings.step))),
                      .epsilon = narrow(settings.epsilon)};
  if (gpu::runs(path, state.value)) return adamw_on_gpu(step, gradient_scale, state);
  step.gradient_scale = gradient_scale.item<float>();
  if (std::isnan(step.gradient_scale)) {
    state.gradient.zero_();
    return;
  }
  if (path == Path::Plain) {
    const auto& [value, gradient, mean, variance, copy] = state;
    gradient.mul_(step.gradient_scale);
    mean.lerp_(gradient, 1 - settings.beta1);
    variance.mul_(step.beta2).addcmul_(gradient, gradient, 1 - settings.beta2);
    value.mul_(step.keep).addcdiv_(mean, variance.sqrt().mul_(step.variance_scale).add_(step.epsilon), -step.step_size);
    gradient.zero_();
  } else {
    tuned::parallel(ceil_div(state.value.numel(), kBlock), 8, [&](Index first, Index end) {
      const auto part = [&](const at::Tensor& flat) { return tuned::values(flat) + first * kBlock; };
      simd::rows().adamw(part(state.value), part(state.gradient), part(state.mean), part(state.variance), step,
                         std::min(state.value.numel(), end * kBlock) - first * kBlock);
    });
  }
  if (state.copy.defined()) state.copy.copy_(state.value);
}

at::Tensor sum_of_squares(Path path, const at::Tensor& x) {
  if (path == Path::Plain) return x.square().sum(at::kDouble);
  if (gpu::runs(path, x)) return sum_of_squares_on_gpu(x);
  std::vector<double> sums(ceil_div(x.numel(), kBlock));
  const float* const values = tuned::values(x);
  const auto dot = simd::rows().dot;
  tuned::parallel(std::ssize(sums), 8, [&](Index first, Index end) {
    for (Index i = first; i < end; ++i) {
      sums[i] = dot(values + i * kBlock, values + i * kBlock, std::min(kBlock, x.numel() - i * kBlock));
    }
  });
  return x.new_full({}, std::accumulate(sums.begin(), sums.end(), 0.0), at::kDouble);
}

}  // namespace caravan::kernels
