// Linear attention as Qwen3-Next has it: a short convolution, the gated delta rule, and a gated norm. Everything is
// viewed by head of keys, with the heads of values that share one side by side, so ranks can divide those.
#include <ATen/ops/softplus.h>

#include <cmath>

#include "runtime/kernels/activation.h"
#include "runtime/kernels/convolution.h"
#include "runtime/kernels/delta_rule.h"
#include "runtime/nn/heads.h"

namespace caravan::nn {
namespace {

using model::DeltaNet;
using Tensors = std::vector<at::Tensor>;

/// What the projection makes. All but the last go to the delta rule.
enum Projected : std::size_t { Queries, Keys, Values, Betas, Rates, Gates };

/// Of each of those, for one head of keys.
std::array<std::int64_t, 6> widths_of(const DeltaNet& shape) {
  const std::int64_t group = shape.value_heads / shape.key_heads;
  return {shape.key_dim, shape.key_dim, group * shape.value_dim, group, group, group * shape.value_dim};
}

std::string named(const Context& context, int layer, std::string_view part) {
  return context.in_layer(layer, fmt::format("linear_attn.{}", part));
}

Shape convolved_channels(const DeltaNet& shape) {
  return {shape.key_heads * shape.key_dim, shape.key_heads * shape.key_dim, shape.value_heads * shape.value_dim};
}

Linear input_projection(const Context& context, int layer, const DeltaNet& shape) {
  const auto name = [&](std::string_view part) { return named(context, layer, part); };
  const Shape channels = convolved_channels(shape);
  const std::int64_t convolved = channels[Queries] + channels[Keys] + channels[Values];
  std::vector<Linear::Part> parts{{name("in_proj_qkv"), convolved, "", channels},
                                  {name("in_proj_z"), channels[Values]},
                                  {name("in_proj_b"), shape.value_heads},
                                  {name("in_proj_a"), shape.value_heads}};
  if (context.model_args.tensors.delta_rows_by_head)
    parts = {{name("in_proj_qkvz"), convolved + channels[Values]}, {name("in_proj_ba"), 2 * shape.value_heads}};
  return {context, parts, context.model.hidden, false, Linear::Cut::Output};
}

/// From the projected rows to the flow's heads. The gates are left aside.
class Split {
 public:
  Split(const Context& context, const DeltaNet& shape)
      : heads_(context.tensor.count(shape.key_heads)), widths_(widths_of(shape)) {
    runs_ = {{Queries}, {Keys}, {Values}, {Gates}, {Betas}, {Rates}};
    if (context.model_args.tensors.delta_rows_by_head) runs_ = {{Queries, Keys, Values, Gates}, {Betas, Rates}};
  }

  Backward operator()(Flow& flow, const MicroBatch& /*batch*/) const {
    const Shape shape = flow.rows.sizes().vec();
    flow.heads = views_of(std::exchange(flow.rows, {}));
    flow.aside = flow.heads[Gates];
    flow.heads.pop_back();
    return [shape, this](Flow& gradient, WeightQueue& /*later*/) {
      Tensors parts = std::exchange(gradient.heads, {});
      parts.push_back(std::exchange(gradient.aside, {}));
      gradient.rows = parts.front().new_empty(shape);
      const Tensors views = views_of(gradient.rows);
      for (std::size_t i = 0; i < parts.size(); ++i) views[i].copy_(parts[i]);
    };
  }

 private:
  Tensors views_of(const at::Tensor& rows) const {
    Tensors views(widths_.size());
    std::int64_t first = 0;
    for (const std::vector<Projected>& run : runs_) {
      std::int64_t width = 0;
      for (const Projected part : run) width += widths_.at(part);
      at::Tensor rest = rows.narrow(1, first, heads_ * width).unflatten(1, {heads_, width});
      for (const Projected part : run) {
        views[part] = rest.narrow(2, 0, widths_.at(part));
        rest = rest.slice(2, widths_.at(part));
      }
      first += heads_ * width;
    }
    return views;
  }

  std::int64_t heads_;
  std::array<std::int64_t, 6> widths_;
  /// A row is some runs, and a run has these parts for each head in turn.
  std::vector<std::vector<Projected>> runs_;
};

/// From the flow's heads to the delta rule's output. It saves only those heads, since all before the rule is cheap.
class Scan {
 public:
  Scan(const Context& context, int layer, const DeltaNet& shape)
      : shape_(shape),
        own_(context.sequence),
        path_(context.path),
        activation_(context.model_args.activation),
        seq_(context.seq) {
    const Shape channels = convolved_channels(shape);
    const Piece taps{named(context, layer, "conv1d.weight"),
                     {channels[Queries] + channels[Keys] + channels[Values], 1, shape.kernel},
                     Init::Normal,
                     context.tensor};
    for (const Piece& section : in_sections(taps, channels))
      taps_.push_back(&context.parameters.declare(section, Sharing::Split));
    const auto for_each_head = [&](std::string_view name, Init init) {
      return &context.parameters.declare({named(context, layer, name), {shape.value_heads}, init, context.tensor},
                                         Sharing::Split);
    };
    rate_bias_ = for_each_head("dt_bias", Init::Ones);
    log_rate_ = for_each_head("A_log", Init::LogRate);
  }

  Backward operator()(Flow& flow, const MicroBatch& batch) const {
    const Tensors in = std::exchange(flow.heads, {});
    const kernels::DeltaRule rule{path_, seq_, batch.documents};
    flow.rows = rule.forward(prepare(in, convolve(in, rule))).flatten(1);
    return [in, rule, this](Flow& gradient, WeightQueue& /*later*/) {
      gradient.heads = backward(in, rule, std::exchange(gradient.rows, {}));
    };
  }

 private:
  kernels::Convolution convolution(Projected part, const kernels::DeltaRule& rule) const {
    const auto own = [&](const at::Tensor& all) { return all.defined() ? own_.part_of(all).squeeze(1) : all; };
    return {path_, activation_, own(taps_[part]->value), own(taps_[part]->gradient), seq_, rule.documents};
  }

  Tensors convolve(const Tensors& in, const kernels::DeltaRule& rule) const {
    Tensors convolved;
    for (const Projected part : {Queries, Keys, Values}) convolved.push_back(convolution(part, rule).forward(in[part]));
    return convolved;
  }

  /// Gives keys the length 1, and queries one over the root of their size.
  kernels::RmsNorm unit_length(Projected part, const at::Tensor& like) const {
    const auto size = static_cast<float>(shape_.key_dim);
    return {path_, like.new_zeros({shape_.key_dim}), 1e-6F / size, {}, 1 / (part == Queries ? size : std::sqrt(size))};
  }

  at::Tensor rates() const { return own_.part_of(log_rate_->value).to(at::kFloat).exp().neg_(); }
  at::Tensor steps(const Tensors& in) const {
    return in[Rates].flatten(1).to(at::kFloat).add(own_.part_of(rate_bias_->value));
  }

  kernels::DeltaInputs prepare(const Tensors& in, const Tensors& convolved) const {
    const auto normed = [&](Projected part) {
      const at::Tensor& x = convolved[part];
      return unit_length(part, x).forward(x.flatten(0, 1)).view(x.sizes());
    };
    return {normed(Queries), normed(Keys), convolved[Values].view({in[Values].size(0), -1, shape_.value_dim}),
            in[Betas].flatten(1).to(at::kFloat).sigmoid(), at::softplus(steps(in)).mul_(rates())};
  }

  Tensors backward(const Tensors& in, const kernels::DeltaRule& rule, const at::Tensor& dout) const {
    const Tensors convolved = convolve(in, rule);
    const kernels::DeltaInputs inputs = prepare(in, convolved);
    const kernels::DeltaInputs d = rule.backward(inputs, dout.view(inputs.v_THK.sizes()));
    const at::Tensor dsteps = steps(in).sigmoid_().mul_(rates()).mul_(d.decay_TH);
    if (!log_rate_->frozen) {
      own_.part_of(log_rate_->gradient).add_(d.decay_TH.mul(inputs.decay_TH).sum(0));
      own_.part_of(rate_bias_->gradient).add_(dsteps.sum(0));
    }
    Tensors gradients{d.q_THK, d.k_THK, d.v_THK, d.beta_TH.mul(inputs.beta_TH).mul_(inputs.beta_TH.neg().add_(1)),
                      dsteps};
    for (const Projected part : {Queries, Keys, Values, Betas, Rates}) {
      at::Tensor& dx = gradients[part] = gradients[part].view(in[part].sizes()).to(dout.scalar_type());
      if (part <= Keys)
        unit_length(part, dx).backward(dx.flatten(0, 1), convolved[part].flatten(0, 1), {}, dx.flatten(0, 1));
      if (part <= Values) dx = convolution(part, rule).backward(dx, in[part]);
    }
    return gradients;
  }

  DeltaNet shape_;
  /// This rank's share of the heads that its parameters are for.
  Share own_;
  kernels::Path path_;
  kernels::Activation activation_;
  std::int64_t seq_;
  std::vector<const Parameter*> taps_;
  const Parameter* rate_bias_;
  const Parameter* log_rate_;
};

Segment gated_norm(const Context& context, int layer, const DeltaNet& shape) {
  const Norm norm(context, named(context, layer, "norm"), shape.value_dim, context.model_args.norm_epsilon);
  return {[norm, gate = kernels::Gate{context.path, kernels::Activation::Silu}, width = shape.value_dim](
              Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor gates = std::exchange(flow.aside, {});
    const at::Tensor x = flow.rows.view({-1, width});
    flow.rows = gate.forward(norm.forward(x).view(gates.sizes()), gates).flatten(1);
    return [=](Flow& gradient, WeightQueue& /*later*/) {
      gradient.aside = gate.backward(gradient.rows.view(gates.sizes()), norm.forward(x).view(gates.sizes()), gates);
      norm.backward(gradient.rows.view(x.sizes()), x);
    };
  }};
}

}  // namespace

Segments attention(const Context& context, int layer, const DeltaNet& block) {
  Segments segments{normalize(context, context.in_layer(layer, "input_layernorm")),
                    context.exchanges.gather,
                    project(input_projection(context, layer, block)),
                    {Split(context, block)}};
  std::vector<HeadShape> traded;
  for (const Projected part : {Queries, Keys, Values, Betas, Rates})
    traded.push_back({context.tensor.count(block.key_heads), widths_of(block).at(part)});
  extend(segments, trade_tokens_for_heads(context, traded));
  const Linear out(context, {{named(context, layer, "out_proj"), context.model.hidden}},
                   block.value_heads * block.value_dim, false, Linear::Cut::Input);
  extend(segments, {{Scan(context, layer, block)},
                    context.exchanges.to_tokens,
                    gated_norm(context, layer, block),
                    project(out),
                    context.exchanges.scatter});
  return segments;
}

}  // namespace caravan::nn
