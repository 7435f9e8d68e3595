#include "runtime/kernels/activation.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "runtime/kernels/gpu/launch.h"

namespace caravan::kernels {
namespace {

using enum gpu::Access;

/// With a `dgate`, backward.
void gate_on_gpu(Activation activation, const at::Tensor& y, const at::Tensor& x, const at::Tensor& gate,
                 const at::Tensor& dgate) {
  gpu::Launch launch(x);
  const gpu::Gate arguments{.x = launch.heads(x, Read),
                            .gate = launch.heads(gate, Read),
                            .y = launch.heads(y, dgate.defined() ? Update : Write),
                            .dgate = launch.heads(dgate, Write),
                            .shape = gpu::shape_of(x),
                            .activation = static_cast<int>(activation)};
  launch(arguments, gpu::a_thread_each(launch.packs(x.numel())));
}

}  // namespace

at::Tensor activate(Activation activation, const at::Tensor& x) {
  switch (activation) {
    case Activation::Silu: return at::silu(x);
    case Activation::Gelu: return at::gelu(x);
    case Activation::GeluTanh: return at::gelu(x, "tanh");
    case Activation::Relu: return x.relu();
    case Activation::ReluSquared: return x.relu().square();
    case Activation::Sigmoid: return x.sigmoid();
  }
  return {};
}

at::Tensor through_activation(Activation activation, const at::Tensor& dy, const at::Tensor& x) {
  switch (activation) {
    case Activation::Silu: return at::silu_backward(dy, x);
    case Activation::Gelu: return at::gelu_backward(dy, x);
    case Activation::GeluTanh: return at::gelu_backward(dy, x, "tanh");
    case Activation::Relu: return dy.mul(x.gt(0));
    case Activation::ReluSquared: return x.relu().mul_(dy).mul_(2);
    case Activation::Sigmoid: return at::sigmoid_backward(dy, x.sigmoid());
  }
  return {};
}

at::Tensor Gate::forward(const at::Tensor& x, const at::Tensor& gate) const {
  if (!gpu::runs(path, x)) return activate(activation, gate).mul_(x).contiguous();
  at::Tensor y = x.new_empty(x.sizes());
  gate_on_gpu(activation, y, x, gate, {});
  return y;
}

at::Tensor Gate::backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& gate) const {
  if (!gpu::runs(path, x)) {
    at::Tensor dgate = through_activation(activation, dy.mul(x), gate);
    dy.mul_(activate(activation, gate));
    return dgate;
  }
  at::Tensor dgate = x.new_empty(x.sizes());
  gate_on_gpu(activation, dy, x, gate, dgate);
  return dgate;
}

}  // namespace caravan::kernels
