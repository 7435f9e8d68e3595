#include "estimate/estimator.h"

#include <algorithm>
#include <cmath>

#include "estimate/rank.h"
#include "estimate/replay.h"
#include "schedule/generators.h"

namespace caravan::estimate {
namespace {

using layout::Layout;
using schedule::Phase;

/// After its warm-up a pipeline repeats itself, so a long step is replayed in part and extended at its steady rate.
std::vector<RankOutcome> replay_step(const Layout& layout, int micro_batches, const std::vector<StageLoad>& loads) {
  const auto play = [&](int count) { return replay(schedule::generate(layout, count), loads); };
  const int part = std::max(2, 16 / layout.pp) * layout.pp;
  if (micro_batches <= 4 * part) return play(micro_batches);
  const std::vector<RankOutcome> shorter = play(part);
  std::vector<RankOutcome> outcomes = play(2 * part);
  const double more = static_cast<double>(micro_batches - 2 * part) / part;
  const Seconds growth = outcomes.front().finish - shorter.front().finish;
  for (int rank = 0; rank < layout.pp; ++rank) {
    RankOutcome& outcome = outcomes[rank];
    outcome.finish += more * growth;
    if (layout.schedule != layout::ScheduleKind::GPipe) continue;
    outcome.peak_saved = outcome.peak_saved * micro_batches / (2 * part);
    outcome.peak_in_flight = micro_batches;
  }
  return outcomes;
}

/// Makes each chunk pay for its messages. What is hidden still delays the receiver; the rest blocks the sender too.
std::vector<StageLoad> add_messages(const Problem& problem, const Layout& layout, const std::vector<int>& rank_of_chunk,
                                    std::vector<Cost>& chunks) {
  const layout::Framework& framework = problem.software.framework;
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const int stride = problem.job.gpus / layout.pp;
  Bytes message = OperationPricer(problem, layout).boundary();
  if (!layout.sequence_parallel && framework.design.scatters_pipeline_messages) message = message / layout.tp;
  const double hidden = problem.software.overlap ? framework.overlap.pipeline : 0;

  std::vector<StageLoad> loads(chunks.size());
  for (std::size_t i = 0; i + 1 < chunks.size(); ++i) {
    const Seconds transfer = fabric.send(rank_of_chunk[i] * stride, rank_of_chunk[i + 1] * stride, message);
    const Seconds blocking = (1 - hidden) * transfer + framework.speed.pipeline_pass;
    chunks[i].forward[Phase::PipelineWait] += blocking;
    chunks[i + 1].backward[Phase::PipelineWait] += blocking;
    loads[i].transfer = hidden * transfer;
  }
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    loads[i].forward = chunks[i].forward.total();
    loads[i].backward = chunks[i].backward.total();
    loads[i].saved = chunks[i].saved + chunks[i].offloaded;
  }
  return loads;
}

/// What holds up the whole step: the host's work between steps, the slowest node, and the storage.
void add_step_overheads(const Problem& problem, Plan& plan) {
  const auto& [model, cluster, job, software] = problem;
  const auto add = [&](Phase phase, Seconds time) {
    plan.phases[phase] += time;
    plan.step_time += time;
  };
  const double nodes = std::max(1.0, static_cast<double>(job.gpus) / cluster.gpus_per_node);
  add(Phase::Stragglers, plan.step_time * cluster.straggling * std::log2(nodes));
  add(Phase::Host, software.framework.speed.step);
  if (!cluster.storage_bandwidth) return;
  const Seconds reading = static_cast<double>(job.tokens_per_step()) * software.token_size / *cluster.storage_bandwidth;
  add(Phase::Data, std::max(Seconds(0), reading - plan.step_time));
}

/// The range widens with the share of the step that is not plain compute, with experts, and on unproven hardware.
void add_range(const Problem& problem, Plan& plan) {
  constexpr double kExperts = 1.5;
  constexpr double kUnproven = 0.2;
  const Seconds compute = plan.phases[Phase::Forward] + plan.phases[Phase::Backward];
  const double known = problem.software.framework.speed.uncertainty * (2 - compute / plan.step_time) *
                       (problem.model.experts() > 0 ? kExperts : 1);
  const double width = std::exp(std::hypot(known, problem.cluster.backed() ? 0 : kUnproven));
  plan.fastest_likely = plan.step_time / width;
  plan.slowest_likely = plan.step_time * width;
}

}  // namespace

PartCosts Estimator::price_parts(const Layout& layout, Redo redo) const {
  const OperationPricer pricer(problem_, layout);
  const auto price = [&](const model::Operations& operations, Redo how) {
    return price_operations(problem_, pricer, operations, how);
  };
  PartCosts parts{.embedding = price(inventory_.embedding, Redo::Nothing),
                  .head = price(inventory_.head, Redo::Nothing)};
  for (const model::Operations& kind : inventory_.kinds)
    parts.layers.push_back(in_context(price(kind, redo), problem_, layout));
  if (problem_.model.tied_embeddings && layout.pp > 1) {
    // The last stage keeps its own copy of the table.
    parts.head.dense.add(pricer.price(inventory_.embedding.front()).dense, 1);
  }
  if (!inventory_.predictors.empty()) {
    Cost predictors = price(inventory_.predictors, redo == Redo::Everything ? Redo::FeedForward : redo);
    predictors.logits += parts.head.logits;
    parts.head.add(predictors);
  }
  if (problem_.software.framework.design.loss_chunk_tokens > 0) {
    // Such a loss finishes each chunk's backward pass while its logits exist.
    parts.head.forward[Phase::Forward] += std::exchange(parts.head.backward[Phase::Backward], {});
  } else if (layout.schedule == layout::ScheduleKind::GPipe) {
    parts.head.saved += std::exchange(parts.head.logits, {});
  }
  for (Cost* end : {&parts.embedding, &parts.head}) {
    *end = in_context(*end, problem_, layout);
    if (layout.zero < 2) end->largest_dense = {};
  }
  return parts;
}

Plan Estimator::assemble(const Layout& layout, const PartCosts& parts) const {
  const auto& [model, cluster, job, software] = problem_;
  Plan plan{.layout = layout, .layers_per_chunk = usual_split(problem_, inventory_, layout.chunks())};
  const std::vector<layout::LayerRange> ranges = layout::ranges_from(plan.layers_per_chunk);
  std::vector<Cost> chunks(ranges.size());
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    for (std::size_t kind = 0; kind < parts.layers.size(); ++kind)
      chunks[i].add(parts.layers[kind], inventory_.count(kind, ranges[i]));
  }
  chunks.front().add(parts.embedding);
  chunks.back().add(parts.head);

  const int micro_batches = layout.micro_batches(job);
  const std::vector<int> rank_of_chunk = schedule::generate(layout, 1).rank_of_stage;
  const std::vector<RankOutcome> outcomes =
      replay_step(layout, micro_batches, add_messages(problem_, layout, rank_of_chunk, chunks));
  std::vector<Cost> ranks(layout.pp);
  plan.stages.resize(layout.pp);
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    ranks[rank_of_chunk[i]].add(chunks[i]);
    plan.stages[rank_of_chunk[i]].layers += ranges[i].count;
  }

  Seconds reduced;           // when every gradient is summed, and the global norm can be known
  Seconds updated;           // how long the slowest rank takes from there
  double growth = INFINITY;  // the factor by which the experts' rows can grow
  for (int rank = 0; rank < layout.pp; ++rank) {
    const Cost& cost = ranks[rank];
    Update update = price_update(problem_, layout, cost);
    if (model.tied_embeddings && layout.pp > 1 && (rank == rank_of_chunk.front() || rank == rank_of_chunk.back())) {
      const Bytes table = parts.embedding.dense.trained * layout::state_bytes(software).gradient;
      update.reduce += cluster::Fabric(cluster, job.gpus).send(0, rank_of_chunk.back() * (job.gpus / layout.pp), table);
    }
    reduced = std::max(reduced, outcomes[rank].finish + update.reduce);
    updated = std::max(updated, update.after_norm());
    plan.phases += cost.forward * micro_batches;
    plan.phases += cost.backward * micro_batches;
    plan.phases[Phase::GradientSync] += update.reduce + update.gather;
    plan.phases[Phase::Optimizer] += update.optimizer;
    plan.phases[Phase::Offload] += update.offload;

    const Bytes each = cost.saved + cost.offloaded;
    const double held = each > Bytes(0) ? outcomes[rank].peak_saved / each : 0;
    Stage& stage = plan.stages[rank];
    stage.in_flight = outcomes[rank].peak_in_flight;
    stage.memory = price_memory(problem_, layout, cost, held);
    const Bytes routed = routed_memory(problem_, cost, held);
    if (routed > Bytes(0)) growth = std::min(growth, 1 + (cluster.accelerator.memory - stage.memory.total()) / routed);
    const Bytes host_left = cluster.host_memory / cluster.gpus_per_node - stage.memory.host;
    plan.host_headroom = rank == 0 ? host_left : std::min(plan.host_headroom, host_left);
  }
  plan.step_time = reduced + updated;
  plan.phases = plan.phases * (1.0 / layout.pp);
  if (layout.pp > 1) plan.phases[Phase::PipelineWait] += std::max(Seconds(0), plan.step_time - plan.phases.total());
  plan.headroom = cluster.accelerator.memory - plan.peak(&StageMemory::total);

  if (const auto* moe = model.find<model::Moe>()) {
    const double rows =
        static_cast<double>(moe->top_k * layout.micro_batch * job.seq) / layout.cp / layout.tp * layout.etp;
    const bool capped = software.routing == layout::Routing::Capacity;
    RoutingMargin margin{rows, routing_skew(problem_, layout), capped ? 1 : worst_routing_skew(model, layout)};
    if (growth * margin.assumed_skew < margin.worst_skew)
      margin.skew_limit = std::max(0.0, growth * margin.assumed_skew);
    plan.routing = margin;
  }
  return plan;
}

Plan Estimator::estimate(const Layout& layout) const {
  const auto& [model, cluster, job, software] = problem_;
  const Redo redo = lightest_redo(layout.recompute, software.framework);
  Plan plan = assemble(layout, price_parts(layout, redo));
  if (redo == Redo::CheapParts && !plan.fits() && software.attention == layout::AttentionKernel::Flash) {
    plan = assemble(layout, price_parts(layout, Redo::FeedForward));
    plan.recomputes_feed_forward = true;
  }
  add_step_overheads(problem_, plan);
  add_range(problem_, plan);
  plan.tokens_per_s = static_cast<double>(job.tokens_per_step()) / plan.step_time.value();
  const FlopRate peak = cluster.accelerator.peak.at(software.precision) * job.gpus;
  plan.mfu = plan.tokens_per_s * inventory_.flops_per_token.value() / peak.value();
  return plan;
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
      row->time += times * (cost.forward.total() + cost.backward.total());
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
