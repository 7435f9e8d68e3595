#include "runtime/kernels/router.h"

#include <ATen/ops/arange.h>

#include <cmath>

#include "placement/placement.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/permutation.h"
#include "runtime/kernels/transfer.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

/// Keeps a sum of sigmoids above zero.
constexpr double kTiny = 1e-20;

/// The gradient of some values, from that of their `shares` of each row's `total`.
at::Tensor through_division(const at::Tensor& dshares, const at::Tensor& shares, const at::Tensor& total) {
  return dshares.sub(dshares.mul(shares).sum(1, true)).div_(total);
}

at::Tensor choose(const Router& router, at::Tensor merits_TE) {
  if (router.open_groups < router.groups) {
    const at::Tensor grouped = merits_TE.unflatten(1, {router.groups, -1});
    const at::Tensor of_group = std::get<0>(grouped.topk(router.groups_by_best ? 1 : 2, 2)).sum(2);
    const at::Tensor best = std::get<1>(of_group.topk(router.open_groups, 1, true, false));
    const at::Tensor closed = of_group.new_ones(of_group.sizes(), at::kBool).scatter_(1, best, false);
    merits_TE = grouped.masked_fill(closed.unsqueeze(2), -INFINITY).flatten(1);
  }
  return std::get<1>(merits_TE.topk(router.top_k, 1));
}

at::Tensor sequence_of_each(const Router& router, const at::Tensor& scores_TE) {
  return at::arange(router.first_token, router.first_token + scores_TE.size(0), scores_TE.options().dtype(at::kLong))
      .div_(router.seq, "floor");
}

Router::Routed plain_forward(const Router& router, const at::Tensor& logits_TE, const at::Tensor& bias_E) {
  const at::Tensor scores_TE = router.sigmoid ? logits_TE.sigmoid() : logits_TE.softmax(1);
  const at::Tensor choices = choose(router, bias_E.defined() ? scores_TE.add(bias_E) : scores_TE);
  const at::Tensor weights = scores_TE.gather(1, choices);
  if (router.normalize) weights.div_(weights.sum(1, true).add_(kTiny));
  const at::Tensor counts_BE = scores_TE.new_zeros({router.sequences, scores_TE.size(1)});
  const at::Tensor cells = choices.add(sequence_of_each(router, scores_TE).unsqueeze(1), scores_TE.size(1));
  counts_BE.view(-1).scatter_add_(0, cells.view(-1), scores_TE.new_ones({choices.numel()}));
  return {scores_TE, choices.to(at::kInt), weights.mul_(router.scale), counts_BE};
}

Router::Gradients plain_backward(const Router& router, const Router::Routed& routed, const at::Tensor& dweights,
                                 Router::Balancing balancing) {
  const at::Tensor& scores_TE = routed.scores_TE;
  const at::Tensor choices = routed.choices.to(at::kLong);
  at::Tensor dchosen = dweights.mul(router.scale);
  if (router.normalize) {
    const at::Tensor chosen = scores_TE.gather(1, choices);
    const at::Tensor total = chosen.sum(1, true).add_(kTiny);
    dchosen = through_division(dchosen, chosen.div(total), total);
  }
  // Sigmoids count as shares of their sum.
  const at::Tensor total = router.sigmoid ? scores_TE.sum(1, true).add_(kTiny) : at::Tensor();
  const at::Tensor probabilities = router.sigmoid ? scores_TE.div(total) : scores_TE;
  at::Tensor dscores = routed.counts_BE.index_select(0, sequence_of_each(router, scores_TE)).mul_(balancing.slope);
  const at::Tensor balance_T = dscores.mul(probabilities).sum(1);
  dscores.mul_(balancing.weight);
  if (router.sigmoid) dscores = through_division(dscores, probabilities, total);
  dscores.scatter_add_(1, choices, dchosen);
  return {router.sigmoid ? dscores.mul_(scores_TE).mul_(scores_TE.neg().add_(1))
                         : dscores.sub_(dscores.mul(scores_TE).sum(1, true)).mul_(scores_TE),
          balance_T};
}

gpu::Route arguments_for(gpu::Launch& launch, const Router& router, const Router::Routed& routed, bool backward) {
  return {.scores = launch.values<float>(routed.scores_TE, backward ? Read : Update),
          .choices = launch.values<int>(routed.choices, backward ? Read : Write),
          .weights = launch.values<float>(routed.weights, backward ? Read : Write),
          .counts = launch.values<float>(routed.counts_BE, backward ? Read : Update),
          .tokens = routed.scores_TE.size(0),
          .first_token = router.first_token,
          .seq = router.seq,
          .experts = static_cast<int>(routed.scores_TE.size(1)),
          .top_k = router.top_k,
          .groups = router.groups,
          .open_groups = router.open_groups,
          .sigmoid = router.sigmoid,
          .normalize = router.normalize,
          .groups_by_best = router.groups_by_best,
          .scale = router.scale};
}

}  // namespace

Router::Routed Router::forward(const at::Tensor& logits_TE, const at::Tensor& bias_E) const {
  if (!gpu::runs(path, logits_TE)) return plain_forward(*this, logits_TE, bias_E);
  const Index tokens = logits_TE.size(0);
  Routed routed{logits_TE, logits_TE.new_empty({tokens, top_k}, at::kInt), logits_TE.new_empty({tokens, top_k}),
                logits_TE.new_zeros({sequences, logits_TE.size(1)})};
  gpu::Launch launch(logits_TE);
  gpu::Route arguments = arguments_for(launch, *this, routed, false);
  arguments.bias = launch.values<float>(bias_E, Read);
  if (open_groups < groups) arguments.group_scores = launch.values<float>(logits_TE.new_empty({tokens, groups}), Write);
  launch(arguments, gpu::a_warp_each(tokens));
  return routed;
}

Router::Gradients Router::backward(const Routed& routed, const at::Tensor& dweights, Balancing balancing,
                                   at::ScalarType type) const {
  const at::Tensor& scores_TE = routed.scores_TE;
  if (!gpu::runs(path, scores_TE)) {
    const Gradients wide = plain_backward(*this, routed, dweights, balancing);
    return {wide.logits_TE.to(type), wide.balance_T};
  }
  Gradients gradients{scores_TE.new_empty(scores_TE.sizes(), type), scores_TE.new_empty({scores_TE.size(0)})};
  gpu::Launch launch(gradients.logits_TE);
  launch(gpu::RouteBackward{arguments_for(launch, *this, {scores_TE, routed.choices, dweights, routed.counts_BE}, true),
                            launch.matrix(gradients.logits_TE, Write), launch.values<float>(gradients.balance_T, Write),
                            static_cast<float>(balancing.slope), static_cast<float>(balancing.weight)},
         gpu::a_warp_each(scores_TE.size(0)));
  return gradients;
}

at::Tensor drop_over_capacity(Path path, const Router::Routed& routed, Index stretch, Index capacity) {
  const at::Tensor& choices = routed.choices;
  const int experts = static_cast<int>(routed.scores_TE.size(1));
  const Index each = stretch * choices.size(1);
  if (!gpu::runs(path, choices)) {
    std::vector<int> kept = download<int>(choices);
    const std::vector<float> weights = download<float>(routed.weights);
    for (Index at = 0; at < choices.numel(); at += each)
      placement::drop_over_capacity(std::span(kept).subspan(at, each), std::span(weights).subspan(at, each), experts,
                                    capacity);
    return upload(kept, choices.device()).view(choices.sizes());
  }
  const Permutation by_expert = sort_by_key(path, choices, experts);
  at::Tensor kept = choices.new_empty(choices.sizes());
  gpu::Launch launch(choices);
  launch(gpu::DropOverCapacity{launch.values<int>(choices, Read), launch.values<float>(routed.weights, Read),
                               launch.values<int>(by_expert.sources, Read), launch.values<int>(by_expert.ends, Read),
                               launch.values<int>(kept, Write), static_cast<int>(choices.numel()),
                               static_cast<int>(each), static_cast<int>(std::min(capacity, each))},
         gpu::a_thread_each(choices.numel()));
  return kept;
}

}  // namespace caravan::kernels
