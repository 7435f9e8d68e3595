#include "search/what_if.h"

#include <algorithm>

#include "cluster/collectives.h"
#include "estimate/estimator.h"
#include "estimate/evidence.h"
#include "framework/rules.h"
#include "search/balance.h"
#include "search/limits.h"
#include "search/pick.h"

namespace caravan::search {
namespace {

using estimate::Plan;
using estimate::Problem;
using layout::Layout;
using layout::Recompute;

constexpr double kFasterLink = 2;
constexpr double kMoreMemory = 1.5;
constexpr std::size_t kMostEstimatedAgain = 5;

/// The legal layouts that give up one way of saving memory, among those that the user left open.
std::vector<Layout> hungrier_neighbours(const Problem& problem, const Layout& from,
                                        const layout::LayoutChoices& fixed) {
  std::vector<Layout> layouts;
  const auto vary = [&]() -> Layout& { return layouts.emplace_back(from); };
  for (const Recompute less : {Recompute::None, Recompute::Selective}) {
    if (fixed.has(&Layout::recompute) || fixed.has(&Layout::recomputed_per_chunk) || less >= from.recompute) break;
    Layout& next = vary();
    next.recompute = less;
    next.recomputed_per_chunk.clear();
    next.layers_per_chunk = fixed->layers_per_chunk;
  }
  if (!fixed.has(&Layout::offload) && from.offload != layout::Offload::None) {
    for (std::size_t i = 0, count = layouts.size(); i < count; ++i)
      layouts.emplace_back(Layout(layouts[i])).offload = layout::Offload::None;
    vary().offload = layout::Offload::None;
  }
  if (!fixed.has(&Layout::micro_batch)) vary().micro_batch *= 2;
  if (!fixed.has(&Layout::zero) && from.zero > 1 && from.shard_degree == 0) vary().zero = 1;
  if (!fixed.has(&Layout::tp) && from.tp % 2 == 0) {
    Layout& next = vary();
    next.tp /= 2;
    next.sequence_parallel = from.sequence_parallel && next.tp > 1;
  }
  const framework::Rulebook rulebook(problem.job, problem.model, problem.software.framework);
  std::erase_if(layouts, [&](const Layout& layout) { return rulebook.broken_by(layout).has_value(); });
  return layouts;
}

/// The same layout, recomputing only as many layers as the problem's memory demands.
std::optional<Layout> recomputing_fewer(const Problem& problem, const estimate::Estimator& estimator, Layout layout,
                                        const layout::LayoutChoices& fixed) {
  if (layout.recompute != Recompute::Full || fixed.has(&Layout::recompute) ||
      fixed.has(&Layout::recomputed_per_chunk) ||
      problem.software.framework.rules.partial_recompute == framework::PartialRecompute::None)
    return std::nullopt;
  layout.recomputed_per_chunk.clear();
  const auto parts =
      estimator.in_context(estimator.estimate_parts(layout, estimate::RecomputeScope::Everything), layout);
  return balance(problem, estimator.inventory(), layout, parts, {.split = false, .recomputed = true});
}

void keep_faster(Plan& best, Plan other) {
  if (other.fits() && other.step_time < best.step_time) best = std::move(other);
}

Plan fastest_on(const Problem& changed, const std::vector<Plan>& plans, const layout::LayoutChoices& fixed,
                Effort effort) {
  const estimate::Estimator estimator(changed);
  Plan best = estimator.estimate(plans.front().layout);
  for (std::size_t i = 1; i < std::min(plans.size(), kMostEstimatedAgain); ++i) {
    // One that was passed over although it is faster would lend its own lead to the change.
    if (plans[i].step_time >= plans.front().step_time && is_within_limits(changed, plans[i].layout))
      keep_faster(best, estimator.estimate(plans[i].layout));
  }
  if (effort == Effort::Search) {
    for (Plan& found : rank_for_launch(changed, fixed, 1, Mode::FittingOnly).plans) keep_faster(best, std::move(found));
  }
  return best;
}

WhatIf more_memory(const Problem& problem, const std::vector<Plan>& plans, const layout::LayoutChoices& fixed,
                   Effort effort) {
  Problem changed = problem;
  changed.cluster.accelerator.memory = problem.cluster.accelerator.memory * kMoreMemory;
  Plan best = fastest_on(changed, plans, fixed, effort);
  const estimate::Estimator estimator(changed);
  std::vector<Layout> neighbours = hungrier_neighbours(problem, plans.front().layout, fixed);
  if (auto fewer = recomputing_fewer(changed, estimator, plans.front().layout, fixed)) neighbours.push_back(*fewer);
  std::erase_if(neighbours, [&](const Layout& layout) { return !is_within_limits(problem, layout); });
  for (const Layout& layout : neighbours) {
    Plan plan = estimator.estimate(layout);
    // What a neighbour that fits today would gain is not bought by memory.
    if (plan.peak(&estimate::StageMemory::total) > problem.usable_memory()) keep_faster(best, std::move(plan));
  }
  return {std::nullopt, kMoreMemory, std::move(best)};
}

}  // namespace

std::vector<WhatIf> estimate_what_ifs(const Problem& posed, const std::vector<Plan>& plans,
                                      const layout::LayoutChoices& fixed, Effort effort) {
  Problem problem = posed;
  // Like is set beside like: a layout that no run resembles would bring its own doubt.
  problem.limits.measured_only = estimate::resembles_measured_runs(posed, plans.front().layout);
  const cluster::Link* outermost = cluster::Fabric(problem.cluster, problem.job.gpus).outermost({problem.job.gpus, 1});
  const std::ptrdiff_t levels = outermost == nullptr ? 0 : outermost - problem.cluster.links.data() + 1;
  std::vector<WhatIf> what_ifs;
  for (std::ptrdiff_t level = 0; level < levels; ++level) {
    Problem changed = problem;
    cluster::Link& link = changed.cluster.links[level];
    link.bandwidth = link.bandwidth * kFasterLink;
    what_ifs.push_back({link.name, kFasterLink, fastest_on(changed, plans, fixed, effort)});
  }
  what_ifs.push_back(more_memory(problem, plans, fixed, effort));
  return what_ifs;
}

}  // namespace caravan::search
