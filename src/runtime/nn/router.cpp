#include "runtime/nn/router.h"

#include <algorithm>
#include <cmath>

#include "runtime/kernels/router.h"

namespace caravan::nn {
namespace {

double sparse_layers(const model::Model& model) {
  const auto is_sparse = [](const model::Layer& layer) { return std::holds_alternative<model::Moe>(layer.back()); };
  return static_cast<double>(std::ranges::count_if(model.layers, is_sparse) +
                             std::ranges::count_if(model.mtp_layers, is_sparse));
}

Linear::Part gate_of(const Context& context, int layer, const model::Moe& shape) {
  const model::TensorNames& names = context.model_args.tensors;
  return {context.in_layer(layer, fmt::format("{}.{}", names.moe_block, names.router)), shape.experts,
          context.in_layer(layer, fmt::format("{}.{}", names.loaded_block, names.loaded_router))};
}

class Router {
 public:
  Router(const Context& context, const ExpertBank& bank, const model::Moe& shape)
      : gate_(context, {gate_of(context, bank.layer(), shape)}, context.model.hidden, shape.bias, Linear::Cut::Nothing,
              Linear::Role::Router),
        bank_(&bank),
        tokens_(context.tensor),
        slices_(context.expert_tensor.of),
        capacity_factor_(context.model_args.capacity_factor),
        balancing_{static_cast<double>(shape.experts) / context.seq / context.seq / context.global_batch /
                       sparse_layers(context.model),
                   context.model_args.aux_loss},
        z_scale_(context.model_args.objective.router_z_loss / context.seq / context.global_batch /
                 sparse_layers(context.model)) {
    const model::Router& gating = context.model_args.gating;
    kernel_ = {.path = context.path,
               .top_k = static_cast<int>(shape.top_k),
               .sigmoid = gating.sigmoid,
               .normalize = gating.normalize,
               .scale = static_cast<float>(gating.scale),
               .groups = static_cast<int>(gating.groups.count),
               .open_groups = static_cast<int>(gating.groups.chosen),
               .seq = context.seq / context.sequence.of,
               .groups_by_best = gating.groups_by_best};
  }

  Backward operator()(Flow& flow, const MicroBatch& batch) const {
    const at::Tensor x = flow.rows;
    kernels::Router kernel = kernel_;
    kernel.sequences = batch.tokens_T.numel() / kernel.seq;
    kernel.first_token = tokens_.first(batch.tokens_T.numel());
    const at::Tensor logits = gate_.forward_to_fp32(x);
    // ST-MoE's z-loss (arXiv 2202.08906) is the mean of the logits' squared log-sum-exp.
    const at::Tensor dz =
        z_scale_ > 0 ? logits.softmax(1).mul_(logits.logsumexp(1, true).mul_(2 * z_scale_)) : at::Tensor();
    const kernels::Router::Routed routed =
        kernel.forward(logits, bank_->bias() != nullptr ? bank_->bias()->value : at::Tensor());
    flow.routes = bank_->slot_table().routes_of(kernel.path, within_capacity(routed));
    flow.weights =
        slices_ == 1 ? routed.weights : routed.weights.unsqueeze(2).expand({-1, -1, slices_}).contiguous().flatten(1);
    flow.sums = routed.counts_BE;

    // The tally waits for the backward pass: by then the counts are whole, and a recomputed pass counts once.
    return [=, this, tally = batch.tally, loads = routed.counts_BE.sum(0)](Flow& gradient, WeightQueue& later) {
      if (const auto [known, fresh] = tally->loads.emplace(bank_->layer(), loads); !fresh) known->second.add_(loads);
      const at::Tensor dweights = slices_ == 1 ? gradient.weights : gradient.weights.unflatten(1, {-1, slices_}).sum(2);
      const auto [dlogits, balance_T] = kernel.backward(routed, dweights, balancing_, x.scalar_type());
      tally->balance.add_(balance_T.sum());
      gate_.backward(dz.defined() ? dlogits.add_(dz) : dlogits, x, later, gradient.rows);
    };
  }

 private:
  at::Tensor within_capacity(const kernels::Router::Routed& routed) const {
    if (!capacity_factor_) return routed.choices;
    // A sequence at a time, so that what is dropped does not depend on the micro-batch.
    const int stretch = kernel_.seq / tokens_.of;
    const double capacity = std::ceil(*capacity_factor_ * (stretch * kernel_.top_k) / bank_->placement().experts());
    return kernels::drop_over_capacity(kernel_.path, routed, stretch, static_cast<std::int64_t>(capacity));
  }

  Linear gate_;
  const ExpertBank* bank_;
  Share tokens_;
  int slices_;
  std::optional<double> capacity_factor_;
  kernels::Router::Balancing balancing_;
  double z_scale_;
  kernels::Router kernel_{};
};

}  // namespace

Segment router(const Context& context, const ExpertBank& bank, const model::Moe& block) {
  return {Router(context, bank, block)};
}

}  // namespace caravan::nn
