#include "runtime/nn/layers.h"

namespace caravan::nn {

std::string Context::in_layer(int layer, std::string_view suffix) const {
  const int ahead = layer - model.layer_count();
  return ahead >= 0 && model_args.tensors.mtp_apart ? fmt::format("mtp.layers.{}.{}", ahead, suffix)
                                                    : fmt::format("model.layers.{}.{}", layer, suffix);
}

Norm::Norm(const Context& context, const std::string& name, std::int64_t width, std::optional<float> epsilon)
    : path_(context.path),
      epsilon_(epsilon.value_or(context.model_args.norm_epsilon)),
      offset_(epsilon ? 0 : context.model_args.norm_offset),
      weight_(&context.parameters.declare({name + ".weight", {width}, offset_ == 0 ? Init::Ones : Init::Zeros})) {}

at::Tensor Norm::backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual) const {
  kernel().backward(dy, x, residual, dy);
  return dy;
}

Segment normalize(const Context& context, const std::string& name) {
  return {[norm = Norm(context, name, context.model.hidden)](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const bool adds = flow.rows.defined();
    flow = adds ? Flow{flow.rows, norm.forward(flow.rows, flow.hidden)} : Flow{flow.hidden, norm.forward(flow.hidden)};
    return [norm, adds, x = flow.hidden](Flow& gradient, WeightQueue& /*later*/) {
      const at::Tensor dx = norm.backward(gradient.rows, x, gradient.hidden);
      gradient = {dx, adds ? dx : at::Tensor()};
    };
  }};
}

Segment project(const Linear& linear) {
  return {[linear](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor x = std::exchange(flow.rows, linear.forward(flow.rows));
    return [=](Flow& gradient, WeightQueue& later) { gradient.rows = linear.backward(gradient.rows, x, later); };
  }};
}

Segment scale(double factor) {
  if (factor == 1) return {};
  return {[factor](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    flow.rows.mul_(factor);
    return [=](Flow& gradient, WeightQueue& /*later*/) { gradient.rows = gradient.rows.mul(factor); };
  }};
}

Segment add_to_residual() {
  return {[](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    flow = {flow.hidden.defined() ? flow.rows.add_(flow.hidden) : flow.rows};
    return [](Flow& gradient, WeightQueue& /*later*/) { gradient.rows = gradient.hidden; };
  }};
}

}  // namespace caravan::nn
