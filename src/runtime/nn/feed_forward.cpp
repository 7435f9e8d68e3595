#include "runtime/kernels/experts.h"
#include "runtime/kernels/swiglu.h"
#include "runtime/nn/expert_bank.h"
#include "runtime/nn/router.h"

namespace caravan::nn {
namespace {

/// Without routes in the flow, every row goes to the one network that there is.
Segment experts(const Context& context, const std::array<Parameter*, 2>& stacks) {
  return {[gate_up = stacks[0], down = stacks[1], path = context.path, activation = context.model_args.activation](
              Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    if (!flow.routes.defined()) {
      flow.weights = flow.rows.new_ones({flow.rows.size(0), 1}, at::kFloat);
      flow.routes = {flow.rows.new_zeros({flow.rows.size(0), 1}, at::kInt), 1};
    }
    const auto pass = kernels::ExpertPass::make(
        path, {activation, {gate_up->value, down->value}, flow.routes, flow.rows, flow.weights});
    flow.rows = pass->forward();
    return [=](Flow& gradient, WeightQueue& later) {
      const auto [dx, dweights] = pass->backward(gradient.rows);
      gradient.rows = dx;
      gradient.weights = dweights;
      if (!down->frozen) later.add([=] { pass->add_weight_gradients({gate_up->gradient, down->gradient}); });
    };
  }};
}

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
    return {context.exchanges.gather, project(up), gate({context.path, context.model_args.activation}), project(down),
            context.exchanges.scatter};
  }
  GatedPieces pieces;
  pieces.add(name, model::kLlamaGatedNames, hidden, block.width, context.tensor);
  return {context.exchanges.gather, experts(context, pieces.declare(context.parameters, Sharing::Split)),
          context.exchanges.scatter};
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
  inside.insert(inside.begin(), normalize(context, in_layer(layer, "post_attention_layernorm")));
  return inside;
}

}  // namespace

Segments feed_forward(const Context& context, int layer, const model::Mlp& block) {
  return as_block(context, layer, network(context, in_layer(layer, "mlp"), block));
}

Segments feed_forward(const Context& context, int layer, const model::Moe& block) {
  const ExpertBank& bank = context.banks.emplace_back(context, layer, block);
  Segments inside;
  if (block.shared_width > 0)
    inside = beside(network(context, in_layer(layer, "mlp.shared_experts"), {block.shared_width}));
  inside.insert(inside.end(), {router(context, bank, block), context.exchanges.sum, context.exchanges.dispatch,
                               experts(context, bank.stacks()), context.exchanges.combine});
  return as_block(context, layer, std::move(inside));
}

}  // namespace caravan::nn
