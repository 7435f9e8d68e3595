#include "launch/megatron/rule.h"

#include <algorithm>

#include "estimate/dispatchers.h"
#include "estimate/settled.h"
#include "layout/split.h"

namespace caravan::launch::megatron {
namespace {

using cluster::Precision;
using estimate::Problem;
using estimate::Refusal;
using framework::ContextComm;
using framework::Dispatch;
using framework::Fp8Recipe;
using framework::Module;
using framework::Optimizer;
using framework::Software;
using layout::Layout;
using layout::Offload;
using Verdict = std::optional<Refusal>;

bool has_indexer(const model::Model& model) {
  const auto* const latent = model.find<model::LatentAttention>();
  return latent != nullptr && latent->indexer.top_k > 0;
}

bool uses_recipe(const Problem& problem, Fp8Recipe recipe) {
  return problem.software.precision == Precision::Fp8 && estimate::fp8_recipe_of(problem) == recipe;
}

Verdict by_precision(const Problem& problem, const Layout& /*layout*/) {
  const Software& software = problem.software;
  const Precision weights = cluster::outside_gemms(software.precision);
  if (weights == Precision::Fp32 && software.attention == framework::AttentionKernel::Flash)
    return Refusal{"flash attention in fp32", "--attention eager"};
  if (software.gradient_precision.value_or(weights) == weights || software.gradient_precision == Precision::Fp32)
    return std::nullopt;
  if (weights == Precision::Fp32) return Refusal{"16-bit gradients of fp32 weights", "--gradient-precision fp32"};
  return weights == Precision::Bf16 ? Refusal{"fp16 gradients beside bf16 weights", "--gradient-precision bf16"}
                                    : Refusal{"bf16 gradients beside fp16 weights", "--gradient-precision fp16"};
}

Verdict by_optimizer(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  const bool short_moments = software.state_precision == framework::StatePrecision::Bf16;
  if (software.optimizer == Optimizer::AdamW) {
    if (short_moments && layout.zero == 0) return Refusal{"--state-precision bf16 with --zero 0", "--zero 1"};
    if (short_moments && layout.offloads(Offload::Optimizer))
      return Refusal{"--state-precision bf16 on the host", "--state-precision fp32"};
    return std::nullopt;
  }
  if (short_moments)
    return Refusal{"--state-precision bf16 for an optimizer other than Adam", "--state-precision fp32"};
  if (layout.offloads(Offload::Optimizer)) return Refusal{"offloading an optimizer other than Adam", "--offload none"};
  if (software.optimizer == Optimizer::Sgd)
    return layout.zero > 0 ? Verdict({"SGD with a sharded state", "--zero 0"}) : std::nullopt;
  if (software.precision == Precision::Fp16) return Refusal{"Muon in fp16", "--precision bf16"};
  if (uses_fsdp(layout)) return Refusal{"Muon with FSDP", "--zero 1"};
  if (layout.replicas(problem.job) > 1) return Refusal{"Muon with --shard-degree", "--shard-degree 0"};
  return std::nullopt;
}

Verdict by_fsdp(const Problem& problem, const Layout& layout) {
  if (!uses_fsdp(layout)) return std::nullopt;
  // Its device mesh has no axis for the stages.
  if (layout.pp > 1) return Refusal{"FSDP in a pipeline", "--zero 1"};
  if (layout.offloads(Offload::Optimizer)) return Refusal{"FSDP with the optimizer on the host", "--zero 1"};
  // That gate has no way to be initialised after it is built on the meta device.
  if (const auto* const moe = problem.model.find<model::Moe>(); moe != nullptr && moe->shared_gate)
    return Refusal{"FSDP with a gate on the shared experts", "--zero 1"};
  return std::nullopt;
}

/// A predictor copies the last layer of its chunk. If there is none it gets dense attention, which cannot be built
/// then.
Verdict by_pipeline(const Problem& problem, const Layout& layout) {
  const model::Model& model = problem.model;
  if (layout.pp == 1 || model.mtp_layers.empty() || !has_indexer(model)) return std::nullopt;
  const int predictors = static_cast<int>(model.mtp_layers.size());
  const int last = layout.layers_per_chunk.empty()
                       ? layout::split_evenly(model.layer_count(), layout.chunks(), predictors).back()
                       : layout.layers_per_chunk.back();
  if (last > 0) return std::nullopt;
  return Refusal{"multi-token prediction with sparse attention in a chunk without layers", "--no-mtp"};
}

/// Under ZeRO the price has no quantized copy of the weights, so the weights themselves must be quantized.
Verdict by_quantized_weights(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  if (!cluster::is_quantized(software.precision) || layout.zero == 0) return std::nullopt;
  const bool muon = software.optimizer == Optimizer::Muon;
  const bool on_host = layout.offloads(Offload::Optimizer);
  if (software.precision == Precision::Nvfp4) {
    if (muon) return Refusal{"weights in NVFP4 under a sharded Muon", "--precision fp8"};
    if (uses_fsdp(layout)) return Refusal{"weights in NVFP4 under FSDP", "--zero 1"};
    return on_host ? Verdict({"weights in NVFP4 with the optimizer on the host", "--offload none"}) : std::nullopt;
  }
  const Fp8Recipe recipe = estimate::fp8_recipe_of(problem);
  if (muon && (recipe == Fp8Recipe::Tensorwise || recipe == Fp8Recipe::Delayed))
    return Refusal{"fp8 weights with one scale under a sharded Muon", "--fp8-recipe blockwise"};
  if (on_host && recipe != Fp8Recipe::Delayed)
    return Refusal{"fp8 weights of this recipe with the optimizer on the host", "--fp8-recipe delayed"};
  return std::nullopt;
}

/// Transformer Engine pads the experts' tokens, and nothing else.
Verdict by_quantized_shapes(const Problem& problem, const Layout& layout) {
  if (!cluster::is_quantized(problem.software.precision)) return std::nullopt;
  const int block = problem.software.precision == Precision::Nvfp4 || uses_recipe(problem, Fp8Recipe::Mxfp8) ? 32 : 16;
  const std::int64_t tokens =
      std::int64_t{layout.micro_batch} * problem.job.seq / layout.cp / (layout.sequence_parallel ? layout.tp : 1);
  if (tokens % block != 0)
    return Refusal{"quantized GEMMs unless a rank's tokens are a multiple of 16, or 32 in MXFP8 and NVFP4",
                   "--precision bf16"};
  const auto* const mlp = problem.model.find<model::Mlp>();
  const auto* const moe = problem.model.find<model::Moe>();
  const auto* const delta = problem.model.find<model::DeltaNet>();
  const auto is_ragged = [&](std::int64_t width, int slices) { return width / slices % block != 0; };
  if (is_ragged(problem.model.hidden, 1) || (mlp != nullptr && is_ragged(mlp->width, layout.tp)) ||
      (moe != nullptr && (is_ragged(moe->width, layout.etp) || is_ragged(moe->shared_width, layout.tp))) ||
      (delta != nullptr &&
       is_ragged(2 * (delta->key_heads * delta->key_dim + delta->value_heads * (delta->value_dim + 1)), layout.tp))) {
    return Refusal{"quantized GEMMs unless a rank's widths are multiples of 16, or 32 in MXFP8 and NVFP4",
                   "--precision bf16"};
  }
  return std::nullopt;
}

Verdict by_tensor_parallelism(const Problem& problem, const Layout& layout) {
  if (layout.tp == 1) return std::nullopt;
  if (problem.software.tp_overlap == true && !estimate::overlaps_tensor(problem, layout)) {
    return Refusal{
        "--tp-overlap here: it needs sequence parallelism within a node or a rack, and bf16 or fp8 that is not "
        "blockwise",
        "--no-tp-overlap"};
  }
  if (!layout.sequence_parallel && has_indexer(problem.model))
    return Refusal{"sparse attention without sequence parallelism", "--sequence-parallel"};
  return std::nullopt;
}

Verdict by_linear_attention(const Problem& problem, const Layout& layout) {
  const auto* const delta = layout.tp * layout.cp > 1 ? problem.model.find<model::DeltaNet>() : nullptr;
  if (delta == nullptr || delta->key_heads % (std::int64_t{layout.tp} * layout.cp) == 0) return std::nullopt;
  return Refusal{"linear attention unless --tp x --cp divides its key heads", "a lower --tp or --cp"};
}

Verdict by_context_parallelism(const Problem& problem, const Layout& layout) {
  if (layout.cp == 1) return std::nullopt;
  if (problem.software.attention == framework::AttentionKernel::Eager)
    return Refusal{"--cp above 1 with --attention eager", "--cp 1"};
  const ContextComm kind = estimate::context_comm_of(problem);
  const std::int64_t slices = std::int64_t{layout.tp} * layout.cp;
  constexpr Refusal kTooFewHeads{"--cp-comm all-to-all unless --tp x --cp divides the heads of keys and values",
                                 "a lower --tp or --cp"};
  if (const auto* const latent = problem.model.find<model::LatentAttention>()) {
    if (latent->indexer.top_k > 0 && kind != ContextComm::AllGather)
      return Refusal{"sparse attention over keys that are not gathered", "--cp-comm all-gather"};
    return kind == ContextComm::AllToAll && latent->heads % slices != 0 ? Verdict(kTooFewHeads) : std::nullopt;
  }
  for (const model::Layer& layer : problem.model.layers) {
    const auto* const attention = layer.empty() ? nullptr : std::get_if<model::Attention>(&layer.front());
    if (attention == nullptr) continue;
    if (kind == ContextComm::AllToAll) return attention->kv_heads % slices != 0 ? Verdict(kTooFewHeads) : std::nullopt;
    if (attention->sinks) return Refusal{"attention sinks under this --cp-comm", "--cp-comm all-to-all"};
    if (attention->window > 0 && kind == ContextComm::Ring)
      return Refusal{"a sliding window in a ring", "--cp-comm all-to-all"};
  }
  return std::nullopt;
}

Verdict by_expert_parallelism(const Problem& problem, const Layout& layout) {
  // HybridEP's queue to another NVLink domain holds 65,535 messages, and a token takes three.
  constexpr std::int64_t kMostTokensOverRdma = 21840;
  if (layout.ep == 1) return std::nullopt;
  const Software& software = problem.software;
  if (software.dispatch == Dispatch::Auto) return Refusal{"--dispatch auto", "--dispatch flat"};
  if (software.dispatch) {
    if (const Verdict verdict = estimate::dispatcher_refusal(problem, layout, dispatcher(problem, layout)))
      return verdict;
  }
  if (std::int64_t{layout.micro_batch} * problem.job.seq / layout.cp / layout.tp > kMostTokensOverRdma &&
      dispatcher(problem, layout) == Dispatch::HybridEp &&
      estimate::expert_ranks_on_nvlink(problem, layout) < layout.ep * layout.etp) {
    return Refusal{"HybridEP beyond NVLink with more than 21,840 tokens on a rank", "--dispatch alltoall"};
  }
  if (software.ep_overlap == true &&
      !estimate::overlaps_experts(problem, layout, estimate::recompute_scopes(software, layout.recompute).front())) {
    return Refusal{
        "--ep-overlap here: it needs several micro-batches, an interleaved pipeline or none, and dropless experts that "
        "are not recomputed, gathered or in fp32",
        "--no-ep-overlap"};
  }
  return std::nullopt;
}

bool has_any(const model::Model& model, const estimate::RecomputedModules& modules) {
  const auto* const moe = model.find<model::Moe>();
  return modules.has(Module::CoreAttention) || modules.has(Module::Norms) ||
         (modules.has(Module::LatentExpansion) && model.find<model::LatentAttention>() != nullptr) ||
         (modules.has(Module::Mlp) && model.find<model::Mlp>() != nullptr) ||
         (moe != nullptr && (modules.has(Module::Moe) || modules.has(Module::ExpertActivation) ||
                             (modules.has(Module::SharedExperts) && moe->shared_width > 0)));
}

Verdict by_recomputation(const Problem& problem, const Layout& layout) {
  if (layout.recompute != layout::Recompute::Selective) return std::nullopt;
  const Software& software = problem.software;
  // A later scope adds only whole feed-forward blocks, which nothing here rules out.
  const estimate::RecomputedModules modules(software, estimate::recompute_scopes(software, layout.recompute).front());
  if (!has_any(problem.model, modules))
    return Refusal{"--recompute-modules that are all missing from the model", "--recompute none"};
  const bool activations = modules.has(Module::ExpertActivation) && problem.model.experts() > 0;
  if (activations && software.grouped_gemm == false)
    return Refusal{"recomputing moe_act without the grouped GEMM", "--grouped-gemm"};
  if ((activations || modules.has(Module::Norms)) && uses_recipe(problem, Fp8Recipe::Delayed))
    return Refusal{"recomputing layernorm or moe_act under delayed scaling", "--fp8-recipe tensorwise"};
  if (modules.has(Module::LatentExpansion) && cluster::is_quantized(software.precision) && has_indexer(problem.model))
    return Refusal{"recomputing mla_up_proj of quantized sparse attention", "--recompute-modules layernorm,moe_act"};
  return std::nullopt;
}

Verdict by_cuda_graphs(const Problem& problem, const Layout& layout) {
  if (problem.software.cuda_graphs != true || estimate::uses_cuda_graphs(problem, layout)) return std::nullopt;
  return Refusal{
      "--cuda-graphs with FSDP, offloaded activations, sparse attention, or recomputation in full or of dropout",
      "--no-cuda-graphs"};
}

}  // namespace

std::optional<Refusal> rule(const Problem& problem, const Layout& layout) {
  for (const auto part : {by_precision, by_optimizer, by_fsdp, by_pipeline, by_quantized_weights, by_quantized_shapes,
                          by_tensor_parallelism, by_linear_attention, by_context_parallelism, by_expert_parallelism,
                          by_recomputation, by_cuda_graphs}) {
    if (const Verdict verdict = part(problem, layout)) return verdict;
  }
  return std::nullopt;
}

Dispatch dispatcher(const Problem& problem, const Layout& layout) {
  if (layout.ep == 1) return Dispatch::AllToAll;
  const Dispatch priced = estimate::dispatch_of(problem, layout);
  const model::ExpertGroups& groups = problem.model.find<model::Moe>()->groups;
  if (priced == Dispatch::Dedup || (priced == Dispatch::AsRouted && groups.chosen < groups.count))
    return problem.cluster.has_nvlink_racks() ? Dispatch::HybridEp : Dispatch::DeepEp;
  const bool is_flat = priced == Dispatch::Flat || priced == Dispatch::AsRouted || priced == Dispatch::Auto;
  return is_flat ? Dispatch::AllToAll : priced;
}

}  // namespace caravan::launch::megatron
