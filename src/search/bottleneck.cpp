#include "search/bottleneck.h"

#include <algorithm>
#include <numeric>

#include "base/names.h"
#include "estimate/estimator.h"
#include "framework/rules.h"
#include "layout/grid.h"

namespace caravan::search {
namespace {

using estimate::Plan;
using estimate::Problem;
using schedule::Phase;

std::vector<cluster::GroupShape> groups_of(const Problem& problem, const layout::Layout& layout, Phase phase) {
  const layout::Grid grid(layout, problem.job);
  switch (phase) {
    case Phase::AllToAll: return {grid.expert()};
    case Phase::Sharding:
      if (layout.shard_degree > 0) return {grid.shards(grid.data())};
      [[fallthrough]];
    case Phase::GradientSync:
      if (problem.model.experts() == 0) return {grid.data()};
      return {grid.data(), grid.expert_data()};
    case Phase::PipelineWait: return {grid.pipeline()};
    case Phase::TensorParallel: return {grid.tensor(), grid.expert_tensor()};
    case Phase::ContextParallel: return {grid.context()};
    default: return {};
  }
}

Seconds recomputation_time(const Problem& problem, const estimate::Estimator& estimator, const Plan& plan) {
  if (plan.layout.recompute == layout::Recompute::None) return {};
  layout::Layout plain = plan.layout;
  plain.recompute = layout::Recompute::None;
  plain.recomputed_per_chunk.clear();
  if (framework::Rulebook(problem.job, problem.model, problem.software.framework).broken_by(plain)) return {};
  const auto passes = [](const Plan& each) { return each.phases[Phase::Forward] + each.phases[Phase::Backward]; };
  return passes(plan) - passes(estimator.estimate(plain));
}

std::vector<Seconds> busy_times(const estimate::Estimator& estimator, const Plan& plan) {
  std::vector<Seconds> busy(plan.stages.size());
  for (const auto& span : estimator.timeline(plan, 1).spans) busy.at(span.rank) += span.end - span.start;
  return busy;
}

}  // namespace

std::string phase_label(Phase phase) {
  std::string label(name_of(phase));
  std::ranges::replace(label, '_', phase == Phase::AllToAll ? '-' : ' ');
  return label;
}

bool is_compute(Phase phase) {
  return phase == Phase::Forward || phase == Phase::Backward || phase == Phase::Optimizer;
}

std::string link_crossed(const Problem& problem, const layout::Layout& layout, Phase phase) {
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const cluster::Link* outermost = nullptr;
  for (const cluster::GroupShape group : groups_of(problem, layout, phase)) {
    const cluster::Link* link = fabric.outermost(group);
    if (link != nullptr && (outermost == nullptr || link > outermost)) outermost = link;
  }
  return outermost == nullptr ? "" : outermost->name;
}

Bottleneck find_bottleneck(const Problem& problem, const Plan& plan) {
  const estimate::Estimator estimator(problem);
  Bottleneck worst{.time = recomputation_time(problem, estimator, plan)};
  for (const Phase phase : all_values<Phase>()) {
    if (is_compute(phase) || plan.phases[phase] < worst.time) continue;
    worst = {phase, plan.phases[phase], link_crossed(problem, plan.layout, phase)};
  }
  if (plan.stages.size() == 1) return worst;

  const auto fullest = std::ranges::max_element(plan.stages, {}, [](const auto& each) { return each.memory.total(); });
  worst.fullest_stage = static_cast<int>(fullest - plan.stages.begin());
  const std::vector<Seconds> busy = busy_times(estimator, plan);
  const auto slowest = std::ranges::max_element(busy);
  worst.slowest_stage = static_cast<int>(slowest - busy.begin());
  worst.imbalance = *slowest * plan.layout.pp / std::accumulate(busy.begin(), busy.end(), Seconds(0));
  return worst;
}

}  // namespace caravan::search
