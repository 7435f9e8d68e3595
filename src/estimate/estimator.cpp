#include "estimate/estimator.h"

#include <algorithm>

#include "estimate/replay.h"
#include "layout/grid.h"
#include "model/totals.h"
#include "schedule/generators.h"

namespace caravan::estimate {
namespace {

using schedule::Phase;

constexpr Bytes kGradient{4};

/// After its warm-up a pipeline repeats itself, so a long step is replayed in part and extended at its steady rate.
std::vector<RankOutcome> replay_step(const layout::Layout& layout, int micro_batches,
                                     const std::vector<StageLoad>& loads) {
  const auto play = [&](int count) { return replay(schedule::generate(layout, count), loads); };
  const int part = std::max(4, 64 / layout.pp) * layout.pp;
  if (micro_batches <= 3 * part) return play(micro_batches);
  const std::vector<RankOutcome> shorter = play(part);
  std::vector<RankOutcome> outcomes = play(2 * part);
  const Seconds each = (outcomes.front().finish - shorter.front().finish) / part;
  for (RankOutcome& outcome : outcomes) outcome.finish += each * (micro_batches - 2 * part);
  return outcomes;
}

/// The end of a step for one set of parameters and the ranks that hold copies of it.
struct Update {
  Bytes state;
  Seconds reduce;
  Seconds gather;
  Seconds optimizer;
};

Update update(const Problem& problem, const layout::Layout& layout, double parameters, cluster::GroupShape copies) {
  if (parameters == 0) return {};
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const Bytes weight = cluster::value_size(problem.software.precision);
  const Bytes master = weight < Bytes(4) ? Bytes(4) : Bytes(0);
  const Bytes optimizer_state = master + Bytes(8);
  const double owned = layout.zero >= 1 ? parameters / copies.size : parameters;
  // The norm reads the gradient; the step reads and writes everything.
  const Bytes traffic = owned * (kGradient + 2 * (weight + kGradient + optimizer_state));
  return {.state = parameters * (weight + kGradient) + owned * optimizer_state,
          .reduce = fabric.all_gather(copies, parameters * kGradient),
          .gather = fabric.all_gather(copies, parameters * (layout.zero >= 1 ? weight : kGradient)),
          .optimizer = problem.cluster.accelerator.stream_time(traffic)};
}

}  // namespace

Estimator::Estimator(const Problem& problem)
    : problem_(problem), flops_per_token_(model::training_flops_per_token(problem.model, problem.job.seq)) {
  std::vector<model::Layer> seen;
  for (const model::Layer& layer : problem.model.layers) {
    kind_of_layer_.push_back(std::ranges::find(seen, layer) - seen.begin());
    if (kind_of_layer_.back() < seen.size()) continue;
    seen.push_back(layer);
    distinct_layers_.push_back(model::layer_operations(problem.model, layer));
  }
}

std::vector<Cost> Estimator::stage_costs(const Pricer& pricer, const std::vector<layout::LayerRange>& ranges) const {
  std::vector<Cost> kinds;
  kinds.reserve(distinct_layers_.size());
  for (const model::Operations& operations : distinct_layers_) kinds.push_back(pricer.layer(operations));

  std::vector<Cost> stages(ranges.size());
  stages.front() += pricer.plain(model::embedding_operations(problem_.model));
  for (std::size_t stage = 0; stage < ranges.size(); ++stage) {
    for (int i = ranges[stage].first; i < ranges[stage].end(); ++i) stages[stage] += kinds[kind_of_layer_[i]];
  }
  Cost head = pricer.plain(model::head_operations(problem_.model));
  if (problem_.software.framework.loss_chunk > 0) {
    // A chunked loss finishes each chunk's backward pass while its logits exist.
    head.forward[Phase::Forward] += head.backward.total();
    head.backward = {};
  }
  stages.back() += head;
  return stages;
}

Plan Estimator::estimate(const layout::Layout& layout) const {
  const auto& [model, cluster, job, software] = problem_;
  const Pricer pricer(problem_, layout);
  const layout::Grid grid(layout, job);
  const cluster::Fabric fabric(cluster, job.gpus);
  const std::vector<layout::LayerRange> ranges = layout::split_layers(model.layer_count(), layout.pp);
  const std::vector<Cost> costs = stage_costs(pricer, ranges);

  const int stride = grid.pipeline().stride;
  std::vector<StageLoad> loads;
  for (int stage = 0; stage < layout.pp; ++stage) {
    const Seconds transfer = fabric.send((stage + 1) * stride - 1, (stage + 2) * stride - 1, pricer.boundary());
    loads.push_back({costs[stage].forward.total(), costs[stage].backward.total(), transfer, costs[stage].saved});
  }
  const int micro_batches = layout.micro_batches(job);
  const std::vector<RankOutcome> outcomes = replay_step(layout, micro_batches, loads);

  Plan plan{.layout = layout};
  Seconds reduced;  // when every gradient is summed, and the global norm can be known
  Seconds updated;  // how long the slowest rank takes from there
  for (int rank = 0; rank < layout.pp; ++rank) {
    const Cost& cost = costs[rank];
    const Update dense = update(problem_, layout, cost.dense_parameters, grid.data());
    const Update expert = update(problem_, layout, cost.expert_parameters, grid.expert_data());
    Seconds reduce = dense.reduce + expert.reduce;
    if (software.framework.overlaps_gradients) reduce -= std::min(reduce, cost.backward[Phase::Backward]);
    if (model.tied_embeddings && layout.pp > 1 && (rank == 0 || rank == layout.pp - 1)) {
      const Bytes table = static_cast<double>(model.vocabulary * model.hidden) * kGradient;
      reduce += fabric.send(0, job.gpus - stride, table);
    }
    const Seconds gather = dense.gather + expert.gather;
    const Seconds optimizer = dense.optimizer + expert.optimizer;
    reduced = std::max(reduced, outcomes[rank].finish + reduce);
    updated = std::max(updated, gather + optimizer);

    plan.phases += cost.forward * micro_batches;
    plan.phases += cost.backward * micro_batches;
    plan.phases[Phase::GradientSync] += reduce + gather;
    plan.phases[Phase::Optimizer] += optimizer;

    StageMemory memory{dense.state + expert.state, outcomes[rank].peak_saved, cost.workspace};
    memory.slack = software.framework.allocator_slack * (memory.activations + memory.workspace);
    memory.runtime = cluster.accelerator.runtime_overhead;
    plan.stages.push_back({ranges[rank].count, outcomes[rank].peak_in_flight, memory});
  }

  plan.step_time = reduced + updated;
  plan.phases = plan.phases * (1.0 / layout.pp);
  if (layout.pp > 1) plan.phases[Phase::PipelineWait] = std::max(Seconds(0), plan.step_time - plan.phases.total());
  plan.tokens_per_s = static_cast<double>(job.tokens_per_step()) / plan.step_time.value();
  plan.mfu =
      plan.tokens_per_s * flops_per_token_.value() / cluster.accelerator.peak.at(software.precision).value() / job.gpus;
  plan.headroom = cluster.accelerator.memory - plan.peak(&StageMemory::total);
  return plan;
}

}  // namespace caravan::estimate
