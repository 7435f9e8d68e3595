#include "estimate/estimator.h"

#include <algorithm>
namespace caravan::estimate {

using layout::Layout;
using schedule::Phase;

std::vector<Redo> Estimator::meanings(layout::Recompute recompute) const {
  const framework::Software& software = problem_.software;
  if (recompute == layout::Recompute::None) return {Redo::Nothing};
  if (recompute == layout::Recompute::Full) return {Redo::Everything};
  if (software.framework.design.selective_by_operation) return {Redo::AlternateProducts};
  if (software.selective == framework::Selective::FeedForward || software.framework.design.selective_feed_forward)
    return {Redo::FeedForward};
  if (software.selective == framework::Selective::CheapParts || software.attention == framework::AttentionKernel::Eager)
    return {Redo::CheapParts};
  return {Redo::CheapParts, Redo::FeedForward};
}

PartCosts Estimator::price_parts(const Layout& layout, Redo redo) const {
  const OperationPricer pricer(problem_, layout);
  const auto price = [&](const model::Operations& operations, Redo how) {
    return price_operations(problem_, pricer, operations, how);
  };
  PartCosts parts{.embedding = price(inventory_.embedding, Redo::Nothing),
                  .head = price(inventory_.head, Redo::Nothing),
                  .redo = redo};
  for (const model::Operations& kind : inventory_.kinds) parts.layers.push_back(price(kind, redo));
  if (redo == Redo::Everything &&
      problem_.software.framework.rules.partial_recompute != framework::PartialRecompute::None) {
    for (const model::Operations& kind : inventory_.kinds) parts.kept_layers.push_back(price(kind, Redo::Nothing));
  }
  if (!inventory_.predictors.empty()) {
    Cost predictors = price(inventory_.predictors, redo == Redo::Everything ? Redo::FeedForward : redo);
    predictors.logits += parts.head.logits;
    parts.head.add(predictors);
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
  const bool in_place = problem_.software.framework.design.loss_chunk_tokens > 0;
  const bool waits = layout.schedule == layout::ScheduleKind::GPipe || (in_place && splits_backward(layout.schedule));
  if (waits && !chunks_loss(problem_, layout)) {
    parts.head.saved += parts.head.logits;  // every micro-batch's wait for the backward pass
  }
  for (Cost& layer : parts.layers) layer = estimate::in_context(layer, problem_, layout, parts.redo);
  for (Cost& layer : parts.kept_layers) layer = estimate::in_context(layer, problem_, layout, Redo::Nothing);
  for (Cost* end : {&parts.embedding, &parts.head}) {
    *end = estimate::in_context(*end, problem_, layout, parts.redo == Redo::Everything ? Redo::Nothing : parts.redo);
    if (layout.zero >= 2) end->largest_dense = working_weights(end->dense, problem_.software);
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
  for (const Redo redo : meanings(layout.recompute)) {
    plans.push_back(draft(layout, in_context(price_parts(layout, redo), layout)).finish());
    plans.back().recomputes_feed_forward = redo == Redo::FeedForward;
  }
  // To redo more can be quicker too, where it spares offloading.
  return std::ranges::min(plans, {}, [](const Plan& plan) { return Score{plan.shortfall(), plan.step_time}; });
}

Timeline Estimator::timeline(const Plan& plan, int most_micro_batches) const {
  const Layout& layout = plan.layout;
  const Redo redo = plan.recomputes_feed_forward ? Redo::FeedForward : meanings(layout.recompute).front();
  return draft(layout, in_context(price_parts(layout, redo), layout)).timeline(most_micro_batches);
}

std::vector<OperationCost> Estimator::operations(const Layout& layout) const {
  const OperationPricer pricer(problem_, layout);
  std::vector<OperationCost> list;
  const auto add = [&](const model::Operations& operations, int times) {
    for (const model::Operation& operation : operations) {
      const auto same = [&](const OperationCost& row) {
        return row.name == operation.name && row.routed == operation.routed();
      };
      auto row = std::ranges::find_if(list, same);
      if (row == list.end()) row = list.insert(row, {operation.name, operation.routed()});
      const Cost cost = pricer.price(operation);
      row->time += times * cost.work();
      row->saved += times * (cost.saved + cost.logits);
    }
  };
  add(inventory_.embedding, 1);
  for (std::size_t kind = 0; kind < inventory_.kinds.size(); ++kind) {
    add(inventory_.kinds[kind], inventory_.count(kind, {0, problem_.model.layer_count()}));
  }
  add(inventory_.head, 1);
  add(inventory_.predictors, 1);
  return list;
}

}  // namespace caravan::estimate
