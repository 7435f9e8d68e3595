// The embedding and the head. Tensor parallelism gives each rank a share of the vocabulary.
#include "runtime/kernels/loss.h"
#include "runtime/kernels/permutation.h"
#include "runtime/nn/layers.h"

namespace caravan::nn {
namespace {

const Parameter& table(const Context& context, bool for_head) {
  const model::Model& model = context.model;
  const bool embeds = !for_head || model.tied_embeddings;
  const Piece piece{.name = embeds ? "model.embed_tokens.weight" : "lm_head.weight",
                    .shape = {model.vocabulary, model.hidden},
                    .share = context.tensor,
                    .zero_row = embeds ? context.model_args.pad_token : std::nullopt};
  return context.parameters.declare(piece, model.tied_embeddings ? Sharing::Tied : Sharing::Split);
}

/// Tokens as rows of this rank's share of the vocabulary.
struct Local {
  Local(const at::Tensor& tokens, Share share, std::int64_t vocabulary) : rows(tokens) {
    if (share.of == 1) return;
    const at::Tensor shifted = tokens.sub(share.first(vocabulary));
    rows = shifted.clamp(0, share.count(vocabulary) - 1);
    here_T1 = rows.eq(shifted).unsqueeze(1);
  }

  /// With zeros for the tokens that are another rank's.
  at::Tensor masked(const at::Tensor& values) const { return here_T1.defined() ? values.mul(here_T1) : values; }

  at::Tensor rows;
  at::Tensor here_T1;
};

/// It holds the logits of a few tokens at a time, and so must find all its gradients in the forward pass.
Segment chunked_loss(const Context& context) {
  return {[weight = &table(context, true), path = context.path, chunk = context.loss_chunk](
              Flow& flow, const MicroBatch& batch) -> Backward {
    const at::Tensor x = std::exchange(flow, {}).rows;
    const kernels::Loss loss =
        batch.training ? kernels::cross_entropy(path, x, weight->value, batch.targets_T,
                                                static_cast<float>(batch.token_weight), chunk, weight->gradient)
                       : kernels::Loss{kernels::cross_entropy_sum(path, x, weight->value, batch.targets_T, chunk)};
    batch.tally->cross_entropy.add_(loss.sum, batch.token_weight);
    return [dx = loss.dx_TD](Flow& gradient, WeightQueue& /*later*/) { gradient.rows = dx; };
  }};
}

/// The rows become this rank's logits. The sums have a row for each rank's log-sum-exp, and one for the targets'
/// logits.
Segment partial_logits(const Context& context) {
  return {[linear = Linear(context, table(context, true)), path = context.path, share = context.tensor,
           first = context.tensor.first(context.model.vocabulary)](Flow& flow, const MicroBatch& batch) -> Backward {
    const at::Tensor x = std::exchange(flow.rows, linear.forward(flow.rows));
    flow.sums = x.new_zeros({share.of + 1, x.size(0)}, at::kFloat);
    kernels::Logits{path, flow.rows, batch.targets_T, first}.summarize(flow.sums[share.index], flow.sums[share.of]);
    return [=](Flow& gradient, WeightQueue& later) { gradient.rows = linear.backward(gradient.rows, x, later); };
  }};
}

Segment loss_of_partial_logits(const Context& context) {
  return {[path = context.path, ranks = context.tensor.of, first = context.tensor.first(context.model.vocabulary)](
              Flow& flow, const MicroBatch& batch) -> Backward {
    const Flow input = std::exchange(flow, {});
    const at::Tensor log_sums = input.sums.narrow(0, 0, ranks).logsumexp(0);
    const double scale = batch.token_weight;
    batch.tally->cross_entropy.add_(kernels::sum_of_losses(log_sums, input.sums[ranks], batch.targets_T),
                                    scale / ranks);
    return [=, logits = kernels::Logits{path, input.rows, batch.targets_T, first}](Flow& gradient,
                                                                                   WeightQueue& /*later*/) {
      logits.to_gradient(log_sums, static_cast<float>(scale));
      gradient.rows = logits.values_TV;
    };
  }};
}

}  // namespace

Segments embedding(const Context& context) {
  const Segment look_up{[weight = &table(context, false), path = context.path, pad = context.model_args.pad_token,
                         share = context.tensor,
                         vocabulary = context.model.vocabulary](Flow& flow, const MicroBatch& batch) -> Backward {
    const Local local(batch.tokens_T, share, vocabulary);
    flow.rows = local.masked(weight->value.index_select(0, local.rows));
    return [=, tokens = batch.tokens_T](Flow& gradient, WeightQueue& later) {
      if (weight->frozen) return;
      later.add([=, rows = gradient.rows] {
        kernels::add_rows(path, weight->gradient, local.rows,
                          local.masked(pad ? rows.mul(tokens.ne(*pad).unsqueeze(1)) : rows));
      });
    };
  }};
  return {look_up, context.exchanges.scatter, add_to_residual()};
}

Segments head(const Context& context) {
  const Segment norm = normalize(context, "model.norm");
  if (context.tensor.of == 1) return {norm, chunked_loss(context)};
  return {norm, context.exchanges.gather, partial_logits(context), context.exchanges.sum,
          loss_of_partial_logits(context)};
}

}  // namespace caravan::nn
