#include "runtime/kernels/convolution.h"

#include "base/math.h"
#include "runtime/kernels/activation.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

at::Tensor plain_convolution(const Convolution& kernel, const at::Tensor& x_THK, const at::Tensor& weight) {
  const at::Tensor x = x_THK.to(at::kFloat).flatten(1);
  const at::Tensor positions = kernel.documents.positions_among(x, kernel.seq).unsqueeze(1);
  at::Tensor sum = x.mul(weight.select(1, -1));
  for (Index distance = 1; distance < weight.size(1); ++distance)
    sum = sum.addcmul(x.roll(distance, 0).mul(positions.ge(distance)), weight.select(1, -1 - distance));
  return activate(kernel.activation, sum).view(x_THK.sizes()).to(x_THK.scalar_type());
}

/// A row for each tap.
at::Tensor taps_of(const Convolution& kernel) { return kernel.weight.t().contiguous(); }

/// Calls `body(token, earlier, head, tap)` for each term of the sums. `tap` is where its weights start among the taps.
/// Threads divide the heads, so that each sum has one order.
template <typename Body>
void for_each_term(const Convolution& kernel, const at::Tensor& x_THK, Body body) {
  const at::Tensor positions = kernel.documents.positions_among(x_THK, kernel.seq);
  const int* const position = positions.const_data_ptr<int>();
  const Index taps = kernel.weight.size(1);
  const Index tokens = x_THK.size(0);
  const Index heads = x_THK.size(1);
  const Index width = x_THK.size(2);
  tuned::parallel(heads, 1, [&](Index first, Index end) {
    for (Index token = 0; token < tokens; ++token) {
      for (Index distance = 0; distance < taps && distance <= position[token]; ++distance) {
        for (Index head = first; head < end; ++head)
          body(token, token - distance, head, ((taps - 1 - distance) * heads + head) * width);
      }
    }
  });
}

/// Before the activation.
at::Tensor tuned_sums(const Convolution& kernel, const at::Tensor& taps, const at::Tensor& x_THK) {
  at::Tensor sums = x_THK.new_zeros(x_THK.sizes());
  for_each_term(
      kernel, x_THK,
      [x = tuned::Heads(x_THK), out = tuned::Heads(sums), weights = tuned::values(taps),
       add = simd::rows().add_products, width = x_THK.size(2)](Index token, Index earlier, Index head, Index tap) {
        add(out.at(token, head), x.at(earlier, head), weights + tap, width);
      });
  return sums;
}

at::Tensor tuned_backward(const Convolution& kernel, const at::Tensor& dy_THK, const at::Tensor& x_THK) {
  const at::Tensor taps = taps_of(kernel);
  const at::Tensor dsums = through_activation(kernel.activation, dy_THK, tuned_sums(kernel, taps, x_THK));
  const at::Tensor dtaps = taps.new_zeros(taps.sizes());
  at::Tensor dx_THK = dy_THK.zero_();
  for_each_term(kernel, x_THK,
                [x = tuned::Heads(x_THK), dx = tuned::Heads(dx_THK), d = tuned::Heads(dsums),
                 weights = tuned::values(taps), dweights = tuned::values(dtaps), add = simd::rows().add_products,
                 width = x_THK.size(2)](Index token, Index earlier, Index head, Index tap) {
                  add(dx.at(earlier, head), d.at(token, head), weights + tap, width);
                  add(dweights + tap, d.at(token, head), x.at(earlier, head), width);
                });
  if (kernel.dweight.defined()) kernel.dweight.add_(dtaps.t());
  return dx_THK;
}

gpu::Convolution arguments_for(gpu::Launch& launch, const Convolution& kernel, const at::Tensor& x, const at::Tensor& y,
                               gpu::Access to_y) {
  return {.x = launch.heads(x, Read),
          .y = launch.heads(y, to_y),
          .positions = launch.values<int>(kernel.documents.positions, Read),
          .shape = gpu::shape_of(x),
          .tap_count = static_cast<int>(kernel.weight.size(1)),
          .seq = static_cast<int>(kernel.seq)};
}

void convolve_on_gpu(const Convolution& kernel, const at::Tensor& taps, const at::Tensor& x, const at::Tensor& y,
                     bool backward) {
  gpu::Launch launch(x);
  const gpu::Convolve arguments{arguments_for(launch, kernel, x, y, backward ? Update : Write),
                                launch.matrix(taps, Read), static_cast<int>(kernel.activation), backward};
  launch(arguments, gpu::a_thread_each(launch.packs(x.numel())));
}

void add_taps_gradient(const Convolution& kernel, const at::Tensor& x, const at::Tensor& dsums) {
  constexpr int kStretch = 256;
  const Index count = kernel.weight.numel();
  const at::Tensor partials = x.new_empty({ceil_div<Index>(x.size(0), kStretch), count}, at::kFloat);
  gpu::Launch launch(x);
  const gpu::ConvolveTaps arguments{arguments_for(launch, kernel, x, dsums, Read), launch.matrix(partials, Write),
                                    kStretch};
  launch(arguments, {gpu::a_thread_each(launch.packs(count)).x, partials.size(0)});
  kernel.dweight.add_(partials.sum(0).view({kernel.weight.size(1), -1}).t());
}

at::Tensor backward_on_gpu(const Convolution& kernel, const at::Tensor& dy, const at::Tensor& x) {
  const at::Tensor taps = taps_of(kernel);
  convolve_on_gpu(kernel, taps, x, dy, true);
  if (kernel.dweight.defined()) add_taps_gradient(kernel, x, dy);
  at::Tensor dx = x.new_empty(x.sizes());
  gpu::Launch launch(x);
  const gpu::ConvolveBack arguments{arguments_for(launch, kernel, dy, dx, Write), launch.matrix(taps, Read)};
  launch(arguments, gpu::a_thread_each(launch.packs(x.numel())));
  return dx;
}

}  // namespace

at::Tensor Convolution::forward(const at::Tensor& x_THK) const {
  if (path == Path::Tuned) return activate(activation, tuned_sums(*this, taps_of(*this), x_THK));
  if (!gpu::runs(path, x_THK)) return plain_convolution(*this, x_THK, weight);
  at::Tensor y = x_THK.new_empty(x_THK.sizes());
  convolve_on_gpu(*this, taps_of(*this), x_THK, y, false);
  return y;
}

at::Tensor Convolution::backward(const at::Tensor& dy_THK, const at::Tensor& x_THK) const {
  if (path == Path::Tuned) return tuned_backward(*this, dy_THK, x_THK);
  if (gpu::runs(path, x_THK)) return backward_on_gpu(*this, dy_THK, x_THK);
  const at::Tensor x = x_THK.detach().requires_grad_();
  const at::Tensor taps = weight.detach().to(at::kFloat).requires_grad_(dweight.defined());
  plain_convolution(*this, x, taps).backward(dy_THK);
  if (dweight.defined()) dweight.add_(taps.grad());
  return x.grad();
}

}  // namespace caravan::kernels
