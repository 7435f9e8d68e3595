#include "nn/router.h"

#include <algorithm>

namespace caravan::nn {
namespace {

int sparse_layers(const model::Model& model) {
  return static_cast<int>(std::ranges::count_if(
      model.layers, [](const model::Layer& layer) { return std::holds_alternative<model::Moe>(layer.back()); }));
}

class Router {
 public:
  Router(const Context& context, int layer, const model::Moe& shape)
      : shape_(shape),
        norm_(context, in_layer(layer, "post_attention_layernorm"), context.model.hidden),
        gate_(context, {{in_layer(layer, "mlp.gate"), shape.experts}}, context.model.hidden, false),
        placement_(&context.placement),
        seq_(context.seq),
        normalize_(context.settings.normalize_top_k),
        aux_weight_(context.settings.aux_loss),
        share_(1.0 / context.global_batch / sparse_layers(context.model)) {}

  Backward operator()(Flow& flow, const MicroBatch& batch) const {
    const at::Tensor x = flow.hidden;
    const at::Tensor normed = norm_.forward(x);
    const at::Tensor probabilities_TE = gate_.forward(normed).softmax(1);
    const at::Tensor choices = std::get<1>(probabilities_TE.topk(shape_.top_k, 1, true, false));
    const at::Tensor chosen = probabilities_TE.gather(1, choices);
    const at::Tensor total = chosen.sum(1, true);
    const at::Tensor weights = normalize_ ? chosen.div(total) : chosen;

    const at::Tensor on_host = choices.cpu();
    flow.assignment = std::make_shared<routing::Assignment>(routing::assign(
        std::span(on_host.data_ptr<std::int64_t>(), on_host.numel()), static_cast<int>(shape_.top_k), *placement_));
    flow.rows = normed;
    flow.weights = weights.view(-1);

    const at::Tensor slope_B1E = balance_slope(choices, probabilities_TE);
    if (batch.tally != nullptr)
      batch.tally->balance.add_(by_sequence(probabilities_TE).sum(1, true).mul(slope_B1E).sum());

    return [=, this](Flow& gradient, WeightQueue& later) {
      at::Tensor dchosen = gradient.weights.view(weights.sizes());
      if (normalize_) dchosen = dchosen.sub(dchosen.mul(weights).sum(1, true)).div_(total);
      const at::Tensor dprobabilities = x.new_zeros(probabilities_TE.sizes()).scatter_(1, choices, dchosen);
      by_sequence(dprobabilities).add_(slope_B1E, aux_weight_);
      const at::Tensor dlogits =
          dprobabilities.sub_(dprobabilities.mul(probabilities_TE).sum(1, true)).mul_(probabilities_TE);
      const at::Tensor dnormed = gate_.backward(dlogits, normed, later).add_(gradient.rows);
      gradient = {norm_.backward(dnormed, x, gradient.hidden)};
    };
  }

 private:
  at::Tensor by_sequence(const at::Tensor& x) const { return x.unflatten(0, {-1, seq_}); }

  /// The balancing loss is linear in the probabilities, with this slope.
  at::Tensor balance_slope(const at::Tensor& choices, const at::Tensor& like) const {
    const at::Tensor flat = choices.view({-1, seq_ * shape_.top_k});
    const at::Tensor counts =
        like.new_zeros({flat.size(0), shape_.experts}).scatter_add_(1, flat, like.new_ones(flat.sizes()));
    return counts.mul_(share_ * static_cast<double>(shape_.experts) / seq_ / seq_).unsqueeze(1);
  }

  model::Moe shape_;
  Norm norm_;
  Linear gate_;
  const routing::Placement* placement_;
  int seq_;
  bool normalize_;
  double aux_weight_;
  /// Of one sequence and layer in the mean.
  double share_;
};

}  // namespace

Segment router(const Context& context, int layer, const model::Moe& block) { return Router(context, layer, block); }

}  // namespace caravan::nn
