#include "estimate/estimator.h"

#include <algorithm>

#include "estimate/settled.h"
#include "estimate/torch_memory.h"

namespace caravan::estimate {

using layout::Layout;
using schedule::Phase;

PartCosts Estimator::estimate_parts(const Layout& layout, RecomputeScope scope, bool under_autocast) const {
  const OperationEstimator estimator(problem_, layout, under_autocast);
  const auto cost_of = [&](const model::Operations& operations, RecomputeScope how) {
    return estimate_operations(problem_, estimator, operations, how);
  };
  PartCosts parts{.embedding = cost_of(inventory_.embedding, RecomputeScope::Nothing),
                  .head = cost_of(inventory_.head, RecomputeScope::Nothing),
                  .recompute_scope = scope};
  for (const model::Operations& kind : inventory_.kinds) parts.layers.push_back(cost_of(kind, scope));
  if (scope == RecomputeScope::Everything &&
      problem_.software.framework.rules.partial_recompute != framework::PartialRecompute::None) {
    for (const model::Operations& kind : inventory_.kinds)
      parts.kept_layers.push_back(cost_of(kind, RecomputeScope::Nothing));
  }
  if (!inventory_.mtp_layers.empty()) {
    const RecomputeScope most = problem_.software.framework.design.selective_feed_forward ? RecomputeScope::Nothing
                                : scope == RecomputeScope::Everything                     ? RecomputeScope::FeedForward
                                                                                          : scope;
    Cost mtp_layers = cost_of(inventory_.mtp_layers, most);
    mtp_layers.logits += parts.head.logits;
    parts.head.add(mtp_layers);
  }
  if (chunks_loss(problem_, layout)) {
    // Such a loss finishes each chunk's backward pass while its logits exist.
    parts.head.forward[Phase::Forward] += std::exchange(parts.head.backward[Phase::Backward], {});
    parts.head.weight_gradients = {};
  }
  // Only ZeRO cares how large the ends are, and `in_context` tells it.
  for (Cost* end : {&parts.embedding, &parts.head}) end->largest_dense = {};
  return parts;
}

PartCosts Estimator::in_context(PartCosts parts, const Layout& layout) const {
  if (autocasts(problem_, layout)) parts = estimate_parts(layout, parts.recompute_scope, true);
  const bool in_place = problem_.software.framework.design.loss_chunk_tokens > 0;
  const bool waits = layout.schedule == layout::ScheduleKind::GPipe || (in_place && splits_backward(layout.schedule));
  if (waits && !chunks_loss(problem_, layout)) {
    parts.head.saved += parts.head.logits;  // every micro-batch's wait for the backward pass
  }
  for (Cost& layer : parts.layers) layer = estimate::in_context(layer, problem_, layout, parts.recompute_scope);
  for (Cost& layer : parts.kept_layers) layer = estimate::in_context(layer, problem_, layout, RecomputeScope::Nothing);
  for (Cost* end : {&parts.embedding, &parts.head}) {
    *end = estimate::in_context(
        *end, problem_, layout,
        parts.recompute_scope == RecomputeScope::Everything ? RecomputeScope::Nothing : parts.recompute_scope);
    if (layout.zero >= 2 && !uses_fsdp2(problem_, layout))
      end->largest_dense = working_weights(end->dense, problem_.software);
  }
  return parts;
}

Cost Estimator::sum(const PartCosts& parts, bool kept) const {
  Cost total = parts.embedding;
  for (std::size_t kind = 0; kind < parts.layers.size(); ++kind) {
    total.add(kept ? parts.kept_layers[kind] : parts.layers[kind],
              inventory_.count(kind, {0, problem_.model.layer_count()}));
  }
  return total.add(parts.head);
}

Plan Estimator::estimate(const Layout& layout) const {
  std::vector<Plan> plans;
  for (const RecomputeScope scope : recompute_scopes(problem_.software, layout.recompute)) {
    plans.push_back(pipeline(layout, in_context(estimate_parts(layout, scope), layout)).finish());
    plans.back().recomputes_feed_forward = scope == RecomputeScope::FeedForward;
  }
  // To recompute more can be quicker too, where it spares offloading.
  return std::ranges::min(plans, {}, [](const Plan& plan) { return Score{plan.shortfall(), plan.step_time}; });
}

Timeline Estimator::timeline(const Plan& plan, int most_micro_batches) const {
  const Layout& layout = plan.layout;
  const RecomputeScope scope = recompute_scope_of(problem_, plan);
  return pipeline(layout, in_context(estimate_parts(layout, scope), layout)).timeline(most_micro_batches);
}

std::vector<OperationCost> Estimator::operations(const Layout& layout) const {
  const OperationEstimator estimator(problem_, layout, autocasts(problem_, layout));
  std::vector<OperationCost> list;
  const auto add = [&](const model::Operations& operations, int times) {
    for (const model::Operation& operation : operations) {
      const auto same = [&](const OperationCost& row) {
        return row.name == operation.name && row.routed == operation.routed();
      };
      auto row = std::ranges::find_if(list, same);
      if (row == list.end()) row = list.insert(row, {operation.name, operation.routed()});
      const Cost cost = estimator.cost_of(operation);
      row->time += times * cost.work();
      row->saved += times * (cost.saved + cost.logits);
    }
  };
  add(inventory_.embedding, 1);
  for (std::size_t kind = 0; kind < inventory_.kinds.size(); ++kind) {
    add(inventory_.kinds[kind], inventory_.count(kind, {0, problem_.model.layer_count()}));
  }
  add(inventory_.head, 1);
  add(inventory_.mtp_layers, 1);
  return list;
}

}  // namespace caravan::estimate
