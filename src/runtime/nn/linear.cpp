#include "runtime/kernels/linear.h"

#include "runtime/nn/layers.h"

namespace caravan::nn {

Linear::Linear(const Context& context, const std::vector<Part>& parts, std::int64_t in, bool bias, Cut cut, Role role)
    : path_(context.path) {
  const Share rows = cut == Cut::Output ? context.tensor : Share{};
  const Share columns = cut == Cut::Input ? context.tensor : Share{};
  const std::optional<Lora>& lora = context.model_args.lora;
  Parameters& parameters = context.parameters;
  std::vector<Piece> weights;
  std::vector<Piece> biases;
  std::int64_t out = 0;
  for (const Part& part : parts) {
    Piece weight{.name = part.name + ".weight",
                 .shape = {part.out, in},
                 .share = rows,
                 .is_projection = role == Role::Projection};
    if (cut == Cut::Input) weight.share = columns, weight.cut_dimension = 1;
    if (!part.other_name.empty()) weight.places = {{part.other_name + ".weight", weight.shape}};
    std::ranges::move(in_sections(weight, part.sections), std::back_inserter(weights));
    std::ranges::move(in_sections({part.name + ".bias", {part.out}, Init::Zeros, rows}, part.sections),
                      std::back_inserter(biases));
    if (lora && role == Role::Projection && lora->adapts(part.name)) {
      // The matrix that is not cut gets a part of its gradient on each rank, and its holders sum those.
      const Piece down = as_adapter({part.name + ".lora_A.weight", {lora->rank, in}, Init::Uniform, columns, 1});
      const Piece up = as_adapter({part.name + ".lora_B.weight", {part.out, lora->rank}, Init::Zeros, rows});
      adapters_.push_back({&parameters.declare_adapter(down.held_shape(), {down}, Sharing::Split),
                           &parameters.declare_adapter(up.held_shape(), in_sections(up, part.sections), Sharing::Split),
                           out});
      scale_ = lora->alpha / lora->rank;
    }
    out += rows.count(part.out);
  }
  const Sharing sharing =
      role == Role::Router && context.model_args.freezes_routers ? Sharing::Untrained : Sharing::Split;
  weight_ = &parameters.declare({out, columns.count(in)}, weights, sharing);
  if (bias) bias_ = &parameters.declare({out}, biases, sharing);
  if (columns.index > 0) bias_ = nullptr;  // partial sums need it once
}

Linear::Linear(const Context& context, const Parameter& weight) : weight_(&weight), path_(context.path) {}

at::Tensor Linear::compress(const Adapter& adapter, const at::Tensor& x) const {
  return kernels::matmul(path_, x, adapter.down->value.t()).mul_(scale_);
}

at::Tensor Linear::forward(const at::Tensor& x) const {
  at::Tensor y = kernels::matmul(path_, x, weight_->value.t());
  if (bias_ != nullptr) y.add_(bias_->value);
  for (const Adapter& adapter : adapters_)
    kernels::add_matmul(path_, adapter.columns_of(y), compress(adapter, x), adapter.up->value.t());
  return y;
}

at::Tensor Linear::forward_to_fp32(const at::Tensor& x) const {
  const at::Tensor y = kernels::matmul_to_fp32(path_, x, weight_for(x).t());
  return bias_ != nullptr ? y.add_(bias_->value) : y;
}

at::Tensor Linear::backward(const at::Tensor& dy, const at::Tensor& x, WeightQueue& later, at::Tensor dx) const {
  if (weight_->gradient.defined()) {
    later.add([path = path_, weight = weight_, bias = bias_, dy, x] {
      kernels::add_matmul(path, weight->gradient, dy.t(), x);
      if (bias != nullptr) bias->gradient.add_(dy.sum(0, false, at::kFloat));
    });
  }
  if (dx.defined()) {
    kernels::add_matmul(path_, dx, dy, weight_for(x));
  } else {
    dx = kernels::matmul(path_, dy, weight_for(x));
  }
  for (const Adapter& adapter : adapters_) {
    const at::Tensor dpart = adapter.columns_of(dy);
    const at::Tensor dlow = kernels::matmul(path_, dpart, adapter.up->value).mul_(scale_);
    kernels::add_matmul(path_, dx, dlow, adapter.down->value);
    kernels::add_matmul(path_, adapter.down->gradient, dlow.t(), x);
    kernels::add_matmul(path_, adapter.up->gradient, dpart.t(), compress(adapter, x));
  }
  return dx;
}

}  // namespace caravan::nn
