#include "runtime/kernels/swiglu.h"
#include "runtime/nn/experts.h"
#include "runtime/nn/router.h"

namespace caravan::nn {
namespace {

/// Gate and up projection lie side by side in the rows.
Segment gate(const kernels::Swiglu& swiglu) {
  return {[swiglu](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor gate_up = std::exchange(flow.rows, swiglu.forward(flow.rows));
    return [=](Flow& gradient, WeightQueue& /*later*/) {
      swiglu.backward(gate_up, std::exchange(gradient.rows, gate_up));
    };
  }};
}

/// One gated network for all tokens, whose width tensor parallelism cuts. The experts' kernel is the faster on the
/// tuned path, but has no biases and no adapters.
Segments network(const Context& context, const std::string& name, const model::Mlp& block) {
  const std::int64_t hidden = context.model.hidden;
  const std::optional<Lora>& lora = context.model_args.lora;
  const bool adapted =
      lora && std::ranges::any_of(model::kLlamaGatedNames, [&](auto part) { return lora->adapts(part); });
  if (block.bias || adapted || context.path != kernels::Path::Tuned) {
    const Linear up(context, {{name + ".gate_proj", block.width}, {name + ".up_proj", block.width}}, hidden, block.bias,
                    Linear::Cut::Output);
    const Linear down(context, {{name + ".down_proj", hidden}}, block.width, block.bias, Linear::Cut::Input);
    return {
        context.exchanges.gather, project(up),
        gate({.path = context.path, .activation = context.model_args.activation, .clamp = context.model_args.clamp}),
        project(down), context.exchanges.scatter};
  }
  const auto matrix = [&](std::string_view part, Shape shape, int cut) {
    return Piece{.name = fmt::format("{}.{}.weight", name, part),
                 .shape = std::move(shape),
                 .share = context.tensor,
                 .cut_dimension = cut,
                 .is_projection = true};
  };
  const std::int64_t width = context.tensor.count(block.width);
  const Stacks stacks{
      {Stack::GateUp, &context.parameters.declare(
                          {1, 2 * width, hidden},
                          {matrix("gate_proj", {block.width, hidden}, 0), matrix("up_proj", {block.width, hidden}, 0)},
                          Sharing::Split)},
      {Stack::Down, &context.parameters.declare({1, hidden, width}, {matrix("down_proj", {hidden, block.width}, 1)},
                                                Sharing::Split)}};
  return {context.exchanges.gather, experts(context, stacks), context.exchanges.scatter};
}

/// Scales each of the rows by the sigmoid of a projection of what lies aside.
Segment gate_rows(const Linear& gate) {
  return {[gate](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor x = flow.aside;
    const at::Tensor open = gate.forward_to_fp32(x).sigmoid_();
    const at::Tensor rows = std::exchange(flow.rows, flow.rows.mul(open.to(x.scalar_type())));
    return [=](Flow& gradient, WeightQueue& later) {
      const at::Tensor dopen = gradient.rows.mul(rows).sum(1, true, at::kFloat);
      gate.backward(dopen.mul_(open).mul_(open.neg().add_(1)).to(x.scalar_type()), x, later, gradient.aside);
      gradient.rows = gradient.rows.mul(open.to(x.scalar_type()));
    };
  }};
}

Segments shared_experts(const Context& context, int layer, const model::Moe& block) {
  const std::string name = context.in_layer(layer, fmt::format("mlp.{}", context.model_args.tensors.shared_experts));
  Segments segments = network(context, name, {block.shared_width, block.shared_bias});
  if (block.shared_gate) {
    segments.push_back(gate_rows(
        {context, {{name + "_gate", 1}}, context.model.hidden, false, Linear::Cut::Nothing, Linear::Role::Gate}));
  }
  segments.push_back(scale(context.model_args.multipliers.residual));
  return segments;
}

/// Adds the result of `branch` to the hidden states, and leaves the rows as they were.
Segments beside(Segments branch) {
  branch.insert(branch.begin(), {[](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
                  flow.aside = flow.rows;
                  return [](Flow& gradient, WeightQueue& /*later*/) {
                    gradient.rows.add_(std::exchange(gradient.aside, {}));
                  };
                }});
  branch.push_back({[](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    flow = {flow.rows.add_(flow.hidden), flow.aside};
    return
        [](Flow& gradient, WeightQueue& /*later*/) { gradient.aside = std::exchange(gradient.rows, gradient.hidden); };
  }});
  return branch;
}

Segments as_block(const Context& context, int layer, Segments inside) {
  inside.insert(inside.begin(), normalize(context, context.in_layer(layer, "post_attention_layernorm")));
  return inside;
}

}  // namespace

Segments feed_forward(const Context& context, int layer, const model::Mlp& block) {
  return as_block(context, layer, network(context, context.in_layer(layer, "mlp"), block));
}

Segments feed_forward(const Context& context, int layer, const model::Moe& block) {
  const ExpertBank& bank = context.banks.emplace_back(context, layer, block);
  Segments inside;
  if (block.shared_width > 0) inside = beside(shared_experts(context, layer, block));
  extend(inside, {router(context, bank, block), context.exchanges.sum, context.exchanges.sum_sequences,
                  context.exchanges.dispatch, experts(context, bank.stacks()), context.exchanges.combine});
  return as_block(context, layer, std::move(inside));
}

}  // namespace caravan::nn
