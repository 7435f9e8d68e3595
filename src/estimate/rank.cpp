#include "estimate/rank.h"

#include <array>
#include <cmath>

#include "cluster/collectives.h"
#include "estimate/dispatchers.h"
#include "estimate/layer.h"
#include "estimate/lessons.h"
#include "estimate/torch_memory.h"
#include "layout/grid.h"

namespace caravan::estimate {
namespace {

using layout::Offload;
using schedule::Phase;

/// Parameters, and the ranks that ZeRO may shard them over.
struct Copies {
  LocalParameters local;
  cluster::GroupShape group;
  Bytes largest_layer;

  /// This rank's share of something that ZeRO shards from `stage` on.
  double share(const layout::Layout& layout, int stage) const { return layout.zero >= stage ? 1.0 / group.size : 1; }
};

std::array<Copies, 2> copies_of(const Problem& problem, const layout::Layout& layout, const Cost& rank) {
  const layout::Grid grid(layout, problem.job);
  return {{{rank.dense, grid.shards(grid.data()), rank.largest_dense},
           {rank.expert, grid.shards(grid.expert_data()), rank.largest_expert}}};
}

/// Five Newton-Schulz steps of three GEMMs each, on matrices about as high as the hidden size.
Seconds orthogonalize(const Problem& problem, double parameters) {
  const auto side = static_cast<double>(problem.model.hidden);
  const cluster::GemmShape shape{side, side, side, 5 * 2.5 * parameters / side / side};
  return problem.cluster.accelerator.gemm_time(shape, cluster::outside_gemms(problem.software.precision));
}

/// The embedding's and the head's parameters, at most.
double vocabulary_parameters(const Problem& problem, const layout::Layout& layout, const Cost& rank) {
  const model::Model& model = problem.model;
  const double tables = layout.pp == 1 && !model.tied_embeddings ? 2 : 1;
  return std::min(rank.dense.trained, tables * static_cast<double>(model.vocabulary * model.hidden) / layout.tp);
}

/// Caravan's trainer gathers each layer's updates, deals its whole matrices out to their holders, and sums the results.
void add_gathered_muon(const Problem& problem, const layout::Layout& layout, const Cost& rank, Update& update) {
  constexpr int kDenseMatrices = 4;
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const Bytes value = cluster::value_size(cluster::outside_gemms(problem.software.precision));
  const auto [dense, experts] = copies_of(problem, layout, rank);
  const double matrices = rank.dense.trained - (layout.pp == 1 ? vocabulary_parameters(problem, layout, rank) : 0);
  const int own_experts = std::max(problem.model.experts() / layout.ep, 1);
  update.optimizer +=
      orthogonalize(problem, matrices * layout.tp / std::min(dense.group.size, kDenseMatrices) +
                                 rank.expert.trained * layout.etp / std::min(experts.group.size, own_experts));
  update.reduce += 2 * (fabric.all_gather(dense.group, matrices * value) +
                        fabric.all_gather(experts.group, rank.expert.trained * value));
}

/// Weights that are gathered for each pass are quantized there and then.
bool keeps_quantized_copies(const Problem& problem, const layout::Layout& layout) {
  const framework::Software& software = problem.software;
  if (!cluster::is_quantized(software.precision) || layout.zero == 3 || uses_fsdp2(problem, layout)) return false;
  return layout.zero == 0 || !software.framework.design.gathers_quantized;
}

void apply_lessons(const Problem& problem, const layout::Layout& layout, StageMemory& memory) {
  const ByFactor& factors = problem.lessons->factors;
  const double correction = memory_correction(problem, layout);
  const auto scale = [&](Factor factor, std::initializer_list<Bytes*> parts) {
    const double times = std::exp(factors[factor]) * correction;
    for (Bytes* part : parts) *part = *part * times;
  };
  scale(Factor::State, {&memory.weights, &memory.gradients, &memory.optimizer, &memory.gathered, &memory.buffers});
  scale(Factor::Activations, {&memory.activations, &memory.workspace});
  scale(Factor::Logits, {&memory.logits});
  scale(Factor::Slack, {&memory.slack});
}

}  // namespace

Update estimate_update(const Problem& problem, const layout::Layout& layout, const Cost& rank) {
  const auto& [model, cluster, job, software, limits, lessons] = problem;
  const cluster::Fabric fabric(cluster, job.gpus);
  const framework::StateBytes state = framework::state_bytes(software);
  const Bytes value = cluster::value_size(cluster::outside_gemms(software.precision));
  Update update;
  double owned = 0;
  for (const Copies& copies : copies_of(problem, layout, rank)) {
    const double trained = copies.local.trained;
    if (trained == 0) continue;
    owned += trained * copies.share(layout, 1);
    const Bytes message = uses_ddp(problem, layout) ? state.gradient : state.gradient_message();
    const Seconds reduce = fabric.all_gather(copies.group, trained * message);
    if (!shards_each_pass(layout)) update.reduce += layout.zero == 0 ? 2 * reduce : reduce;
    if (layout.shard_degree > 0) {
      update.reduce += fabric.all_reduce(layout::Grid(layout, job).replicas(),
                                         trained * copies.share(layout, 1) * state.gradient_message());
    }
    const bool shards_weights = layout.zero == 3 || uses_fsdp2(problem, layout);
    if (layout.zero > 0 && !(shards_weights && layout.pp == 1)) {
      update.gather +=
          fabric.all_gather(copies.group, shards_weights ? working_weights(copies.local, software) : trained * value);
    }
  }
  const double share = software.overlap ? software.framework.overlap.gradients : 0;
  // With several chunks, all but one finish a round of micro-batches before the step does, and start one after it.
  const double window = 1 + (layout.vpp - 1.0) / layout.vpp * (std::min(layout.pp, layout.micro_batches(job)) - 1);
  const cluster::GroupShape data = layout::Grid(layout, job).data();
  double reduce_part = std::min(fabric.hideable(data), fabric.hideable(layout::Grid(layout, job).expert_data()));
  double gather_part = reduce_part;
  if (software.framework.design.reduces_by_layer && update.reduce > Seconds(0)) {
    // The embedding's gradient is the last to be ready, and its weights are the first to be needed.
    const double table = std::min(rank.dense.trained, static_cast<double>(model.vocabulary * model.hidden) / layout.tp);
    const Seconds tail = fabric.all_gather(data, table * value);
    reduce_part *= std::max(0.0, 1 - (layout.zero == 0 ? 2 : 1) * tail / update.reduce);
    if (update.gather > Seconds(0)) gather_part *= std::max(0.0, 1 - tail / update.gather);
  }
  update.reduce = exposed(update.reduce, window * rank.backward[Phase::Backward], share, reduce_part);
  update.gather = exposed(update.gather, window * rank.forward[Phase::Forward], share, gather_part);

  // The norm reads the gradient; the step reads and writes everything.
  const Bytes traffic = owned * (state.gradient + 2 * (state.weight + state.gradient + state.master + state.moments));
  if (layout.offloads(Offload::Optimizer)) {
    update.optimizer = traffic / cluster.host_memory_bandwidth * cluster.gpus_per_node;
    update.offload = owned * (state.gradient + value) / cluster.accelerator.host_link;
  } else {
    update.optimizer = cluster.accelerator.memory_time(traffic * software.framework.speed.optimizer_passes);
  }
  if (software.optimizer != framework::Optimizer::Muon) return update;
  if (software.framework.design.hop_plans) {
    add_gathered_muon(problem, layout, rank, update);
  } else {
    update.optimizer += orthogonalize(problem, owned);
  }
  return update;
}

StageMemory estimate_memory(const Problem& problem, const layout::Layout& layout, const Cost& rank, double held) {
  const framework::Software& software = problem.software;
  const framework::Footprint& footprint = software.framework.footprint;
  const framework::StateBytes state = framework::state_bytes(software);
  StageMemory memory{.activations = held * rank.saved,
                     .logits = rank.logits,
                     .workspace = std::max(rank.workspace - rank.logits, rank.workspace / 2),
                     .buffers = footprint.buffers + footprint.buffer_layers * rank.largest_dense,
                     .runtime = problem.cluster.accelerator.runtime_overhead + dispatcher_buffers(problem, layout),
                     .host = held * rank.offloaded};
  if (software.optimizer == framework::Optimizer::Muon && software.framework.design.hop_plans) {
    // The vocabulary keeps both of AdamW's moments.
    const double share = copies_of(problem, layout, rank).front().share(layout, 1);
    memory.optimizer += vocabulary_parameters(problem, layout, rank) * state.moments * share;
  }
  const bool fsdp2 = uses_fsdp2(problem, layout);
  const double frozen_copies = software.framework.design.widens_frozen_weights
                                   ? state.weight / cluster::value_size(cluster::outside_gemms(software.precision))
                                   : 1;
  for (const Copies& copies : copies_of(problem, layout, rank)) {
    const auto [trained, frozen] = copies.local;
    memory.weights += (trained * state.weight + frozen * frozen_copies) * copies.share(layout, fsdp2 ? 2 : 3);
    if (keeps_quantized_copies(problem, layout)) memory.weights += trained * state.quantized_copies;
    memory.gradients += trained * state.gradient * copies.share(layout, 2);
    memory.optimizer += trained * (state.master + state.moments) * copies.share(layout, 1);
    const Bytes weights = working_weights(copies.local, software);
    if (fsdp2) {
      // In a pipeline, the whole stage stays gathered, and its gradients are reduced once.
      if (layout.pp > 1)
        memory.gathered += weights + (layout.zero >= 2 && copies.group.size > 1 ? trained * state.gradient : Bytes(0));
      continue;
    }
    if (layout.zero < 2 || (copies.group.size == 1 && !offloads_gradients(layout, software)) || weights == Bytes(0))
      continue;
    // Without a pipeline, one layer is in use and the next is arriving. With one, the whole stage stays gathered.
    const double whole = layout.pp > 1 ? 1 : copies.largest_layer / weights;
    if (layout.zero == 3 && (copies.group.size > 1 || offloads_weights(layout, software)))
      memory.gathered += std::min(2 * whole, 1.0) * weights;
    memory.gathered += whole * trained * state.gradient;
  }
  if (layout.offloads(Offload::Optimizer)) memory.host += std::exchange(memory.optimizer, {});
  if (offloads_gradients(layout, software)) memory.host += std::exchange(memory.gradients, {});
  if (offloads_weights(layout, software)) memory.host += std::exchange(memory.weights, {});
  if (layout.pp == 1 && (fsdp2 || uses_ddp(problem, layout))) {
    memory = at_peak_of_step(problem, layout, rank, memory);
  } else {
    memory.slack = allocator_slack(footprint, memory);
  }
  if (problem.lessons) apply_lessons(problem, layout, memory);
  return memory;
}

Bytes routed_memory(const Problem& problem, const Cost& rank, double held) {
  return (held * rank.routed_saved + rank.routed_workspace) * (1 + problem.software.framework.footprint.slack);
}

}  // namespace caravan::estimate
