#include "runtime/nn/experts.h"

#include "runtime/kernels/experts.h"
#include "runtime/kernels/linear.h"

namespace caravan::nn {
namespace {

/// A stack of matrices, perhaps with adapters. Those are added to a copy of it for each pass, as PEFT does, so that the
/// experts' kernels need not know of them.
struct Adapted {
  const Parameter* stack;
  /// Null without adapters.
  const Parameter* a;
  const Parameter* b;
  kernels::Path path;
  double scale;

  at::Tensor matrices() const {
    if (a == nullptr) return stack->value;
    return kernels::batched_matmul(path, b->value.mul(scale), a->value).add_(stack->value);
  }
  /// What the gradient of those is added to.
  at::Tensor sums() const { return a == nullptr ? stack->gradient : a->gradient.new_zeros(stack->shape); }
  void pass_to_adapters(const at::Tensor& sums) const {
    if (a == nullptr) return;
    kernels::add_batched_matmul(path, a->gradient, b->value.to(at::kFloat).mul(scale).mT(), sums);
    kernels::add_batched_matmul(path, b->gradient, sums, a->value.to(at::kFloat).mul(scale).mT());
  }
};

class Experts {
 public:
  Experts(const Context& context, const Stacks& stacks)
      : path_(context.path), activation_(context.model_args.activation), clamp_(context.model_args.clamp) {
    const auto find = [&](Stack stack) { return stacks.contains(stack) ? stacks.at(stack) : nullptr; };
    const std::optional<Lora>& lora = context.model_args.lora;
    const double scale = lora ? lora->alpha / lora->rank : 0;
    gate_up_ = {find(Stack::GateUp), find(Stack::GateUpLoraA), find(Stack::GateUpLoraB), path_, scale};
    down_ = {find(Stack::Down), find(Stack::DownLoraA), find(Stack::DownLoraB), path_, scale};
    gate_up_bias_ = find(Stack::GateUpBias);
    down_bias_ = find(Stack::DownBias);
  }

  Backward operator()(Flow& flow, const MicroBatch& /*batch*/) const {
    if (!flow.routes.defined()) {
      flow.weights = flow.rows.new_ones({flow.rows.size(0), 1}, at::kFloat);
      flow.routes = {flow.rows.new_zeros({flow.rows.size(0), 1}, at::kInt), 1};
    }
    const kernels::ExpertMatrices matrices{gate_up_.matrices(), down_.matrices(),
                                           gate_up_bias_ != nullptr ? gate_up_bias_->value : at::Tensor()};
    const auto pass =
        kernels::ExpertPass::make(path_, {activation_, matrices, flow.routes, flow.rows, flow.weights, clamp_});
    flow.rows = pass->forward();
    std::optional<kernels::OutputBias> bias;
    if (down_bias_ != nullptr) bias.emplace(path_, down_bias_->value, flow.routes, flow.weights).add_to(flow.rows);

    return [pass, bias, this](Flow& gradient, WeightQueue& later) {
      const at::Tensor dout = gradient.rows;
      const auto [dx, dweights] = pass->backward(dout);
      if (bias) bias->add_weights_gradient(dweights, dout);
      gradient.rows = dx;
      gradient.weights = dweights;
      if (bias && !down_bias_->frozen)
        later.add([bias, dout, this] { bias->add_gradient(down_bias_->gradient, dout); });
      if (!down_.stack->frozen || down_.a != nullptr) later.add([pass, this] { add_weight_gradients(*pass); });
    };
  }

 private:
  void add_weight_gradients(const kernels::ExpertPass& pass) const {
    const kernels::ExpertMatrices sums{gate_up_.sums(), down_.sums(),
                                       gate_up_bias_ != nullptr ? gate_up_bias_->gradient : at::Tensor()};
    pass.add_weight_gradients(sums);
    gate_up_.pass_to_adapters(sums.gate_up_E2FD);
    down_.pass_to_adapters(sums.down_EDF);
  }

  kernels::Path path_;
  kernels::Activation activation_;
  std::optional<kernels::Clamp> clamp_;
  Adapted gate_up_{};
  Adapted down_{};
  const Parameter* gate_up_bias_;
  const Parameter* down_bias_;
};

}  // namespace

Segment experts(const Context& context, const Stacks& stacks) { return {Experts(context, stacks)}; }

}  // namespace caravan::nn
