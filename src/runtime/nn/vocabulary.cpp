#include "runtime/nn/vocabulary.h"

#include "runtime/kernels/linear.h"
#include "runtime/kernels/loss.h"
#include "runtime/kernels/permutation.h"

namespace caravan::nn {
namespace {

const Parameter& table(const Context& context, bool for_head) {
  const model::Model& model = context.model;
  const bool embeds = !for_head || model.tied_embeddings;
  const Piece piece{.name = embeds ? "model.embed_tokens.weight" : "lm_head.weight",
                    .shape = {model.vocabulary, model.hidden},
                    .share = context.tensor,
                    .zero_row = embeds ? context.model_args.pad_token : std::nullopt};
  const bool serves_both_ends = embeds && (model.tied_embeddings || !model.mtp_layers.empty());
  return context.parameters.declare(piece, serves_both_ends ? Sharing::Tied : Sharing::Split);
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

/// What one of the heads is trained on.
class Goal {
 public:
  Goal(const Context& context, int depth)
      : objective_(context.model_args.objective),
        depth_(depth),
        depths_(static_cast<double>(context.model.mtp_layers.size())) {}

  at::Tensor targets(const MicroBatch& batch) const {
    return depth_ == 0 ? batch.targets_T : batch.later_targets_LT[depth_ - 1];
  }
  kernels::LossScales scales(const MicroBatch& batch) const {
    const double weight = depth_ == 0 ? 1 - objective_.distillation : objective_.mtp / depths_;
    return {static_cast<float>(batch.token_weight * weight),
            static_cast<float>(depth_ == 0 ? batch.token_weight * objective_.z_loss : 0)};
  }
  std::optional<kernels::Teacher> teacher(const MicroBatch& batch) const {
    if (depth_ > 0 || !batch.lesson) return std::nullopt;
    return {{batch.lesson->x_TD, batch.lesson->weight_VD, objective_.temperature,
             static_cast<float>(batch.token_weight * objective_.distillation)}};
  }
  void tally(const MicroBatch& batch, const at::Tensor& cross_entropies, double share) const {
    (depth_ == 0 ? batch.tally->cross_entropy : batch.tally->ahead)
        .add_(cross_entropies, batch.token_weight * share / (depth_ == 0 ? 1 : depths_));
  }

 private:
  Objective objective_;
  int depth_;
  double depths_;
};

/// Empties the flow, but for what lies aside.
Flow take(Flow& flow) { return std::exchange(flow, {.aside = flow.aside}); }

/// It holds the logits of a few tokens at a time, and so must find all its gradients in the forward pass.
Segment chunked_loss(const Context& context, const Parameter* weight, const Goal& goal) {
  return {[=, path = context.path, chunk = context.loss_chunk](Flow& flow, const MicroBatch& batch) -> Backward {
    const at::Tensor x = take(flow).rows;
    const std::optional<kernels::Teacher> teacher = goal.teacher(batch);
    const kernels::Loss loss =
        batch.training ? kernels::cross_entropy(path, x, weight->value, goal.targets(batch), goal.scales(batch), chunk,
                                                weight->gradient, teacher ? &*teacher : nullptr)
                       : kernels::Loss{kernels::cross_entropy_sum(path, x, weight->value, goal.targets(batch), chunk)};
    goal.tally(batch, loss.sum, 1);
    if (teacher) batch.tally->divergence.add_(loss.divergence, batch.token_weight);
    return [dx = loss.dx_TD](Flow& gradient, WeightQueue& /*later*/) { gradient.rows = dx; };
  }};
}

/// A head whose vocabulary is cut. Its logits pass through the rows, and their log-sum-exps through the sums.
class PartialLogits {
 public:
  PartialLogits(const Context& context, const Parameter& weight, const Goal& goal)
      : linear_(context, weight),
        goal_(goal),
        path_(context.path),
        share_(context.tensor),
        first_(context.tensor.first(context.model.vocabulary)) {}

  /// The sums get a row for each rank's log-sum-exp, and one for the targets' logits. With a teacher, two more for each
  /// rank follow.
  Backward summarize(Flow& flow, const MicroBatch& batch) const {
    const at::Tensor x = std::exchange(flow.rows, linear_.forward(flow.rows));
    const std::optional<kernels::Divergence> divergence = divergence_of(flow.rows, batch);
    flow.sums = x.new_zeros({(divergence ? 3 : 1) * share_.of + 1, x.size(0)}, at::kFloat);
    logits(flow.rows, batch).summarize(flow.sums[share_.index], flow.sums[share_.of]);
    if (divergence) softened(flow.sums)[share_.index].copy_(divergence->log_sums());
    return [x, this](Flow& gradient, WeightQueue& later) { gradient.rows = linear_.backward(gradient.rows, x, later); };
  }

  Backward finish(Flow& flow, const MicroBatch& batch) const {
    const Flow input = take(flow);
    const at::Tensor log_sums = input.sums.narrow(0, 0, share_.of).logsumexp(0);
    goal_.tally(batch, kernels::sum_of_losses(log_sums, input.sums[share_.of], goal_.targets(batch)), 1.0 / share_.of);
    return [values = input.rows, sums = input.sums, log_sums, batch, this](Flow& gradient, WeightQueue& /*later*/) {
      const std::optional<kernels::Divergence> divergence = divergence_of(values, batch);
      logits(values, batch).to_gradient(log_sums, goal_.scales(batch));
      gradient.rows = values;
      if (!divergence) return;
      const auto [sum, dlogits] = divergence->finish(softened(sums).logsumexp(0), batch.targets_T);
      batch.tally->divergence.add_(sum, batch.token_weight);
      values.add_(dlogits, goal_.teacher(batch).value().scale);
    };
  }

 private:
  kernels::Logits logits(const at::Tensor& values, const MicroBatch& batch) const {
    return {path_, values, goal_.targets(batch), first_};
  }
  at::Tensor softened(const at::Tensor& sums) const { return sums.slice(0, share_.of + 1).unflatten(0, {-1, 2}); }
  std::optional<kernels::Divergence> divergence_of(const at::Tensor& values, const MicroBatch& batch) const {
    const std::optional<kernels::Teacher> teacher = goal_.teacher(batch);
    if (!teacher) return std::nullopt;
    return {{values, kernels::matmul(path_, teacher->x_TD, teacher->weight_VD.t()), teacher->temperature}};
  }

  Linear linear_;
  Goal goal_;
  kernels::Path path_;
  Share share_;
  std::int64_t first_;
};

/// A teacher's logits would be many times the size of their two factors.
Segment leave_lesson(const Parameter* weight) {
  return {[weight](Flow& flow, const MicroBatch& batch) -> Backward {
    *batch.lesson = {take(flow).rows, weight->value};
    return nullptr;
  }};
}

}  // namespace

Segments look_up(const Context& context, int depth) {
  const Segment own_share{[weight = &table(context, false), path = context.path, pad = context.model_args.pad_token,
                           share = context.tensor, vocabulary = context.model.vocabulary,
                           depth](Flow& flow, const MicroBatch& batch) -> Backward {
    const at::Tensor tokens = depth == 0 ? batch.tokens_T : batch.later_tokens_LT[depth - 1];
    const Local local(tokens, share, vocabulary);
    flow.rows = local.masked(weight->value.index_select(0, local.rows));
    return [=](Flow& gradient, WeightQueue& later) {
      if (weight->frozen) return;
      later.add([=, rows = gradient.rows] {
        kernels::add_rows(path, weight->gradient, local.rows,
                          local.masked(pad ? rows.mul(tokens.ne(*pad).unsqueeze(1)) : rows));
      });
    };
  }};
  return {own_share, context.exchanges.scatter, scale(context.model_args.multipliers.embedding)};
}

const Parameter& head_table(const Context& context) { return table(context, true); }

Segments loss(const Context& context, const Parameter& table, int depth) {
  const Segment scaled = scale(context.model_args.multipliers.logits);
  if (context.model_args.purpose == Purpose::Teaching) return {scaled, context.exchanges.gather, leave_lesson(&table)};
  const Goal goal(context, depth);
  if (context.tensor.of == 1) return {scaled, chunked_loss(context, &table, goal)};
  const auto head = std::make_shared<const PartialLogits>(context, table, goal);
  return {scaled,
          context.exchanges.gather,
          {std::bind_front(&PartialLogits::summarize, head)},
          context.exchanges.sum,
          {std::bind_front(&PartialLogits::finish, head)}};
}

}  // namespace caravan::nn
