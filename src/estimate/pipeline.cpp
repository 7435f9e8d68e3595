#include "estimate/pipeline.h"

#include <algorithm>
#include <cmath>

#include "estimate/layer.h"
#include "estimate/lessons.h"
#include "estimate/operation_estimator.h"
#include "estimate/uncertainty.h"
#include "schedule/generators.h"

namespace caravan::estimate {
namespace {

using layout::Layout;
using layout::ScheduleKind;
using schedule::Phase;

Seconds with_overheads(const Problem& problem, Seconds work) {
  const double nodes = std::max(1.0, static_cast<double>(problem.job.gpus) / problem.cluster.gpus_per_node);
  return work * (1 + problem.cluster.straggling * std::log2(nodes)) + problem.software.framework.speed.step;
}

/// After its warm-up a pipeline repeats itself, so a step of more than three such parts is replayed for only two.
int replayed_part(const Layout& layout) { return std::max(2, 16 / layout.pp) * layout.pp; }

void add_step_overheads(const Problem& problem, Plan& plan) {
  const Seconds work = std::exchange(plan.step_time, with_overheads(problem, plan.step_time));
  const Seconds host = problem.software.framework.speed.step;
  plan.phases[Phase::Host] += host;
  plan.phases[Phase::Stragglers] = problem.job.gpus > problem.cluster.gpus_per_node
                                       ? std::max(Seconds(0), plan.step_time - work - host)
                                       : Seconds(0);
  const double correction = time_correction(problem, plan.layout);
  plan.step_time = plan.step_time * correction;
  plan.phases = plan.phases * correction;
  if (!problem.cluster.storage_bandwidth) return;
  // Data is read ahead, so it stalls the job only if it is the slower of the two.
  const Bytes data = static_cast<double>(problem.job.tokens_per_step()) * problem.software.token_size;
  plan.phases[Phase::Data] = std::max(Seconds(0), data / *problem.cluster.storage_bandwidth - plan.step_time);
  plan.step_time += plan.phases[Phase::Data];
}

}  // namespace

Bytes shortfall(const Problem& problem, const StageMemory& memory) {
  const cluster::Cluster& cluster = problem.cluster;
  return std::max(Bytes(0), problem.kept_free() - (cluster.accelerator.memory - memory.total())) +
         std::max(Bytes(0), memory.host - cluster.host_memory / cluster.gpus_per_node);
}

Seconds least_step_time(const Problem& problem, Seconds work) {
  return with_overheads(problem, work) * least_time_correction(problem);
}

Message pipeline_message(const Problem& problem, const Layout& layout, int from, int to) {
  const framework::Software& software = problem.software;
  const bool scattered = layout.sequence_parallel || software.framework.design.scatters_pipeline_messages;
  const double tokens =
      static_cast<double>(layout.micro_batch) * problem.job.seq / layout.cp / (scattered ? layout.tp : 1);
  const Bytes size = tokens * static_cast<double>(problem.model.message_width()) *
                     cluster::value_size(cluster::outside_gemms(software.precision));
  const int stride = layout::Grid(layout, problem.job).pipeline().stride;
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const Seconds transfer = fabric.send(from * stride, to * stride, size);
  const double hidden =
      software.overlap ? software.framework.overlap.pipeline * fabric.hideable({layout.pp, stride}) : 0;
  return {(1 - hidden) * transfer + software.framework.speed.pipeline_pass, hidden * transfer};
}

double round_trips(const Layout& layout, int micro_batches) {
  const bool loops = layout.schedule == ScheduleKind::Interleaved && micro_batches % layout.pp == 0;
  if (layout.pp == 1 || (layout.schedule != ScheduleKind::OneFOneB && !loops)) return 0;
  const double trips = static_cast<double>(micro_batches) / (loops ? 2 * layout.pp : layout.pp);
  return micro_batches <= 3 * replayed_part(layout) ? std::ceil(trips) : trips;
}

PipelineEstimator::PipelineEstimator(const Problem& problem, const Inventory& inventory, const Layout& layout,
                                     const PartCosts& parts)
    : problem_(problem),
      inventory_(inventory),
      layout_(layout),
      micro_batches_(layout.micro_batches(problem.job)),
      layers_per_chunk_(split_of(problem, inventory, layout)),
      rank_of_chunk_(schedule::place_chunks(layout)),
      ranks_(layout.pp) {
  const std::vector<layout::LayerRange> ranges = layout::ranges_from(layers_per_chunk_);
  std::vector<Cost> chunks(ranges.size());
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const int first = layout.recomputed_per_chunk.empty() ? ranges[i].count
                                                          : std::min(layout.recomputed_per_chunk[i], ranges[i].count);
    for (std::size_t kind = 0; kind < parts.layers.size(); ++kind) {
      chunks[i].add(parts.layers[kind], inventory.count(kind, {ranges[i].first, first}));
      const int kept = inventory.count(kind, {ranges[i].first + first, ranges[i].count - first});
      if (kept > 0) chunks[i].add(parts.kept_layers[kind], kept);
    }
  }
  chunks.front().add(parts.embedding);
  chunks.back().add(parts.head);
  if (problem.model.tied_embeddings && rank_of_chunk_.back() != 0) {
    // The last stage keeps its own copy of the table.
    chunks.back().dense.add(parts.embedding.dense, 1);
    const Bytes gradient = parts.embedding.dense.trained * framework::state_bytes(problem.software).gradient_message();
    const int last = rank_of_chunk_.back() * layout::Grid(layout, problem.job).pipeline().stride;
    tied_exchange_ = cluster::Fabric(problem.cluster, problem.job.gpus).send(0, last, gradient);
  }
  add_messages(chunks);
  for (std::size_t i = 0; i < chunks.size(); ++i) ranks_[rank_of_chunk_[i]].add(chunks[i]);
}

void PipelineEstimator::add_messages(std::vector<Cost>& chunks) {
  loads_.resize(chunks.size());
  // Each round of an interleaved pipeline takes the same links.
  const std::size_t period = is_v_shaped(layout_.schedule) ? chunks.size() : layout_.pp;
  std::vector<Message> messages;
  for (std::size_t i = 0; i + 1 < chunks.size(); ++i) {
    if (i < period) messages.push_back(pipeline_message(problem_, layout_, rank_of_chunk_[i], rank_of_chunk_[i + 1]));
    const auto [blocking, delay] = messages[i % period];
    chunks[i].forward[Phase::PipelineWait] += blocking;
    chunks[i + 1].backward[Phase::PipelineWait] += blocking;
    loads_[i].transfer = delay;
  }
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    loads_[i].forward = chunks[i].forward.total();
    loads_[i].backward = chunks[i].backward.total();
    loads_[i].weight_gradients = chunks[i].weight_gradients;
    loads_[i].saved = chunks[i].saved + chunks[i].offloaded;
  }
}

Seconds PipelineEstimator::round_trip_time() const {
  Seconds trip;
  for (const ChunkLoad& load : loads_) trip += load.forward + load.backward + 2 * load.transfer;
  return round_trips(layout_, micro_batches_) * trip;
}

Score PipelineEstimator::floor() const {
  std::vector<Bytes> held(layout_.pp);
  for (int chunk = 0; chunk < layout_.chunks(); ++chunk) {
    held[rank_of_chunk_[chunk]] += schedule::surely_held(layout_, micro_batches_, chunk) * loads_[chunk].saved;
  }
  // A rank starts after the first micro-batch has reached it. Unless weight gradients are put off, rank 0 ends only
  // after that rank's last gradient has come back.
  const bool returns = !splits_backward(layout_.schedule);
  Score score{.time = round_trip_time()};
  Seconds lead;
  Seconds finish;
  for (int rank = 0; rank < layout_.pp; ++rank) {
    const Cost& cost = ranks_[rank];
    const ChunkLoad& first = loads_[rank];
    finish = lead + micro_batches_ * cost.work();
    score.time = std::max(score.time, finish);
    lead += first.forward + first.transfer + (returns ? first.backward + first.transfer : Seconds(0));
    const double times = held[rank] > Bytes(0) ? held[rank] / (cost.saved + cost.offloaded) : 0;
    score.shortfall = std::max(score.shortfall, shortfall(problem_, estimate_memory(problem_, layout_, cost, times)));
  }
  const Update update = estimate_update(problem_, layout_, returns ? ranks_.front() : ranks_.back());
  const Seconds reduced = std::max(score.time, (returns ? score.time : finish) + update.reduce);
  score.time = with_overheads(problem_, reduced + update.after_norm()) * time_correction(problem_, layout_);
  return score;
}

/// A long step is replayed in part, and extended at its steady rate.
std::vector<RankOutcome> PipelineEstimator::replay_step() const {
  const auto play = [&](int count) {
    return replay(schedule::generate(layout_, count, runs_paired(problem_, layout_)), loads_);
  };
  const int part = replayed_part(layout_);
  if (micro_batches_ <= 3 * part) return play(micro_batches_);
  std::vector<RankOutcome> outcomes = play(2 * part);
  Seconds each =
      std::max((outcomes.front().finish - play(part).front().finish) / part, round_trip_time() / micro_batches_);
  for (const Cost& rank : ranks_) each = std::max(each, rank.work());
  for (RankOutcome& outcome : outcomes) {
    outcome.finish += (micro_batches_ - 2 * part) * each;
    if (layout_.schedule != ScheduleKind::GPipe) continue;
    outcome.peak_saved = outcome.peak_saved * micro_batches_ / (2 * part);
    outcome.peak_in_flight = micro_batches_;
  }
  return outcomes;
}

/// `growth` is the factor by which the experts' tokens can grow before memory runs out.
std::optional<RoutingMargin> PipelineEstimator::routing_margin(double growth) const {
  const auto* const moe = problem_.model.find<model::Moe>();
  if (moe == nullptr) return std::nullopt;
  const double tokens = static_cast<double>(layout_.micro_batch) * problem_.job.seq / layout_.cp / layout_.tp;
  const bool capped = problem_.software.routing == framework::Routing::Capacity;
  RoutingMargin margin{tokens * static_cast<double>(moe->top_k) * layout_.etp, routing_skew(problem_, layout_),
                       capped ? 1 : worst_routing_skew(problem_.model, layout_)};
  const double limit = growth * margin.assumed_skew;
  if (limit < margin.worst_skew) margin.skew_limit = std::max(0.0, limit);
  return margin;
}

Timeline PipelineEstimator::timeline(int most_micro_batches) const {
  Timeline timeline{std::min(micro_batches_, std::max(most_micro_batches, 2 * layout_.pp))};
  replay(schedule::generate(layout_, timeline.micro_batches, runs_paired(problem_, layout_)), loads_, &timeline.spans);
  for (const Cost& rank : ranks_) timeline.updates.push_back(estimate_update(problem_, layout_, rank));
  return timeline;
}

Plan PipelineEstimator::finish() const {
  const auto& [model, cluster, job, software, limits, lessons] = problem_;
  Plan plan{.job = job, .layout = layout_, .layers_per_chunk = layers_per_chunk_, .host_headroom = cluster.host_memory};
  plan.stages.resize(layout_.pp);
  for (std::size_t i = 0; i < loads_.size(); ++i) plan.stages[rank_of_chunk_[i]].layers += layers_per_chunk_[i];

  const std::vector<RankOutcome> outcomes = replay_step();
  Seconds reduced;  // when every gradient is summed, and the global norm can be known
  Seconds updated;  // how long the slowest rank takes from there
  double growth = INFINITY;
  for (int rank = 0; rank < layout_.pp; ++rank) {
    const Cost& cost = ranks_[rank];
    Update update = estimate_update(problem_, layout_, cost);
    if (rank == 0 || rank == rank_of_chunk_.back()) update.reduce += tied_exchange_;
    reduced = std::max(reduced, outcomes[rank].finish + update.reduce);
    updated = std::max(updated, update.after_norm());
    plan.phases += cost.forward * micro_batches_;
    plan.phases += cost.backward * micro_batches_;
    plan.phases[Phase::GradientSync] += update.reduce + update.gather;
    plan.phases[Phase::Optimizer] += update.optimizer;
    plan.phases[Phase::Offload] += update.offload;

    const Bytes each = cost.saved + cost.offloaded;
    const double held = each > Bytes(0) ? outcomes[rank].peak_saved / each : 0;
    Stage& stage = plan.stages[rank];
    stage.in_flight = outcomes[rank].peak_in_flight;
    stage.memory = estimate_memory(problem_, layout_, cost, held);
    const Bytes routed = routed_memory(problem_, cost, held);
    if (routed > Bytes(0)) growth = std::min(growth, 1 + (cluster.accelerator.memory - stage.memory.total()) / routed);
    plan.host_headroom = std::min(plan.host_headroom, cluster.host_memory / cluster.gpus_per_node - stage.memory.host);
  }
  if (has_run_out_of_memory(problem_, layout_)) {
    constexpr double kLeastOver = 1.01;
    StageMemory& fullest =
        std::ranges::max_element(plan.stages, {}, [](const Stage& each) { return each.memory.total(); })->memory;
    fullest.slack += std::max(Bytes(0), kLeastOver * cluster.accelerator.memory - fullest.total());
  }
  plan.headroom = cluster.accelerator.memory - plan.peak(&StageMemory::total);
  plan.kept_free = problem_.kept_free();
  plan.routing = routing_margin(growth);

  plan.step_time = reduced + updated;
  plan.phases = plan.phases * (1.0 / layout_.pp);
  if (layout_.pp > 1) plan.phases[Phase::PipelineWait] += std::max(Seconds(0), plan.step_time - plan.phases.total());
  add_step_overheads(problem_, plan);
  const double error = likely_error(problem_, plan);
  plan.fastest_likely = plan.step_time / error;
  plan.slowest_likely = plan.step_time * error;
  plan.tokens_per_s = static_cast<double>(job.tokens_per_step()) / plan.step_time.value();
  const FlopRate peak = framework::peak_rate(software, cluster.accelerator) * job.gpus;
  plan.mfu = plan.tokens_per_s * inventory_.flops_per_token.value() / peak.value();
  plan.flop_rate = FlopRate(plan.tokens_per_gpu_per_s() * inventory_.flops_per_token.value());
  return plan;
}

}  // namespace caravan::estimate
