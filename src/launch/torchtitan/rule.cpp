#include "launch/torchtitan/rule.h"

#include <algorithm>

#include "estimate/dispatchers.h"
#include "launch/torchtitan/arguments.h"
#include "launch/torchtitan/model.h"

namespace caravan::launch::torchtitan {
namespace {

using cluster::Precision;
using estimate::Problem;
using estimate::Refusal;
using framework::Dispatch;
using layout::Layout;
using Verdict = std::optional<Refusal>;

/// Of a micro-batch, on one rank.
std::int64_t tokens(const Problem& problem, const Layout& layout) {
  return std::int64_t{layout.micro_batch} * problem.job.seq / layout.cp;
}

Verdict by_pipeline(const Problem& problem, const Layout& layout) {
  if (layout.pp == 1) {
    if (layout.schedule == layout::ScheduleKind::OneFOneB) return std::nullopt;
    return Refusal{"a schedule without a pipeline", "--schedule 1f1b"};
  }
  const std::vector<int>& layers = layout.layers_per_chunk;
  if (layers.size() > 2 && std::count(layers.begin() + 1, layers.end() - 1, 0) > 0)
    return Refusal{"an empty chunk within the pipeline", "another --layers-per-chunk"};
  // Every optimizer must find parameters in every chunk.
  const bool only_layers =
      problem.software.method != framework::Method::Full || problem.software.optimizer == framework::Optimizer::Muon;
  if (only_layers && (std::ranges::count(layers, 0) > 0 || layout.chunks() > problem.model.layer_count()))
    return Refusal{"LoRA or Muon with a chunk that has no layer", "another --layers-per-chunk"};
  return std::nullopt;
}

Verdict by_context(const Problem& problem, const Layout& layout) {
  constexpr int kMaskBlock = 128;
  if (layout.cp == 1) return std::nullopt;
  if (layout.zero == 0) return Refusal{"--zero 0 with --cp, over whose ranks it always shards", "--zero 2"};
  if (package_of(problem.model) == Package::QwenHybrid) return Refusal{"--cp with linear attention", "--cp 1"};
  const framework::ContextComm kind = estimate::context_comm_of(problem);
  if (kind == framework::ContextComm::Ring) return Refusal{"--cp-comm ring", "--cp-comm all-gather"};
  if (kind == framework::ContextComm::AllGather) {
    if (tokens(problem, layout) % kMaskBlock == 0) return std::nullopt;
    return Refusal{"a micro-batch that does not give each rank of --cp a multiple of 128 tokens", "a smaller --cp"};
  }
  const auto* const attention = problem.model.find<model::Attention>();
  const auto* const latent = problem.model.find<model::LatentAttention>();
  if (attention != nullptr && attention->sinks)
    return Refusal{"--cp-comm all-to-all with attention sinks", "--cp-comm all-gather"};
  const std::int64_t heads = attention != nullptr ? attention->kv_heads : latent != nullptr ? latent->heads : 0;
  if (heads % (std::int64_t{layout.tp} * layout.cp) == 0) return std::nullopt;
  return Refusal{"--cp-comm all-to-all where --tp x --cp does not divide the heads of keys", "--cp-comm all-gather"};
}

Verdict by_dispatcher(const Problem& problem, const Layout& layout) {
  if (layout.ep == 1) return std::nullopt;
  if (problem.software.ep_overlap == true) return Refusal{"--ep-overlap", "--no-ep-overlap"};
  const Dispatch dispatch = estimate::dispatch_of(problem, layout);
  const model::ExpertGroups& groups = problem.model.find<model::Moe>()->groups;
  if (dispatch == Dispatch::AllToAll || dispatch == Dispatch::Flat ||
      (dispatch == Dispatch::AsRouted && groups.chosen >= groups.count))
    return std::nullopt;
  if (dispatch != Dispatch::DeepEp && dispatch != Dispatch::HybridEp)
    return Refusal{"a --dispatch other than alltoall, deepep and hybridep", "--dispatch alltoall"};
  const cluster::Accelerator& device = problem.cluster.accelerator;
  if (!device.is_hopper() && !device.is_blackwell())
    return Refusal{"DeepEP or HybridEP without Hopper or Blackwell", "--dispatch alltoall"};
  if (const Verdict verdict = estimate::dispatcher_refusal(problem, layout, dispatch)) return verdict;
  if (dispatch == Dispatch::DeepEp && cluster::is_quantized(problem.software.precision))
    return Refusal{"DeepEP with quantized experts, whose tokens it cannot pad", "--dispatch hybridep"};
  return std::nullopt;
}

Verdict by_quantization(const Problem& problem, const Layout& layout) {
  const Precision precision = problem.software.precision;
  if (!cluster::is_quantized(precision)) return std::nullopt;
  if (estimate::overlaps_tensor(problem, layout)) return Refusal{"async TP with quantized layers", "--no-tp-overlap"};
  const std::int64_t block = precision == Precision::Fp8 ? 32 : 128;
  const auto fits = [&](std::int64_t size) { return size % (block * layout.tp) == 0; };
  const model::Model& model = problem.model;
  // A rank's share of the tokens is what the unsplit projections of latent attention see.
  bool aligned = model.hidden % block == 0 && fits(tokens(problem, layout));
  if (const auto* const mlp = model.find<model::Mlp>()) aligned = aligned && fits(mlp->width);
  if (const auto* const moe = model.find<model::Moe>())
    aligned = aligned && moe->width % block == 0 && fits(moe->shared_width);
  if (const auto* const full = model.find<model::Attention>())
    aligned = aligned && full->head_dim % 32 == 0 && fits(full->heads * full->head_dim) &&
              fits(2 * full->kv_heads * full->head_dim);
  if (const auto* const delta = model.find<model::DeltaNet>())
    aligned = aligned && fits(delta->key_heads * delta->key_dim) && fits(delta->value_heads * delta->value_dim);
  if (const auto* const latent = model.find<model::LatentAttention>()) {
    aligned = aligned && latent->q_rank % block == 0 && latent->kv_rank % block == 0 && latent->rotary_dim % 32 == 0 &&
              fits(latent->heads * (latent->plain_dim + latent->rotary_dim)) && fits(latent->heads * latent->value_dim);
  }
  if (aligned) return std::nullopt;
  return Refusal{"quantized layers whose share on a rank is no multiple of 32 for fp8, or of 128 for nvfp4",
                 layout.tp > 1 ? "a smaller --tp" : "--precision bf16"};
}

Verdict by_training(const Problem& problem, const Layout& layout) {
  const framework::Software& software = problem.software;
  if (problem.model.vocabulary % layout.tp != 0)
    return Refusal{"a --tp that does not divide the vocabulary", "another --tp"};
  if (layout.tp > 1 && software.tp_overlap == true && !estimate::overlaps_tensor(problem, layout))
    return Refusal{"async TP without sequence parallelism, or over a network", "--no-tp-overlap"};
  if (software.method == framework::Method::Lora && estimate::overlaps_tensor(problem, layout))
    return Refusal{"async TP with LoRA", "--no-tp-overlap"};
  if (software.optimizer == framework::Optimizer::Muon) {
    if (layout.tp > 1) return Refusal{"Muon with --tp above 1", "--tp 1"};
    if (layout.offload != layout::Offload::None) return Refusal{"Muon on the host", "--offload none"};
  }
  if (layout.recompute == layout::Recompute::Selective &&
      (software.selective != framework::Selective::AsNeeded || !software.recompute_modules.empty()))
    return Refusal{"a choice of what --recompute selective recomputes", "--selective as-needed"};
  if (tokens(problem, layout) % loss_chunks(software) != 0)
    return Refusal{"a micro-batch whose tokens the loss's chunks do not divide", "--loss-chunks 1"};
  return std::nullopt;
}

}  // namespace

Verdict rule(const Problem& problem, const Layout& layout) {
  for (const auto part : {by_pipeline, by_context, by_dispatcher, by_quantization, by_training}) {
    if (const Verdict verdict = part(problem, layout)) return verdict;
  }
  return std::nullopt;
}

}  // namespace caravan::launch::torchtitan
