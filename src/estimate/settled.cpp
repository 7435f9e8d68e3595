#include "estimate/settled.h"

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "cluster/collectives.h"
#include "estimate/dispatchers.h"

namespace caravan::estimate {
namespace {

using cluster::Precision;
using framework::Dispatch;
using framework::Fp8Recipe;
using framework::Module;
using framework::Since;
using framework::Software;
using layout::Layout;

bool is_megatron(const Problem& problem) { return problem.software.framework.base == "megatron"; }

bool has_indexer(const model::Model& model) {
  const model::Layer& first = model.layers.front();
  const auto* const latent = first.empty() ? nullptr : std::get_if<model::LatentAttention>(&first.front());
  return latent != nullptr && latent->indexer.top_k > 0;
}

/// The buffers in which Transformer Engine overlaps hold bf16, fp8 with one scale, or MXFP8 in tiles of 128 tokens.
bool suits_userbuffers(const Problem& problem, const Layout& layout) {
  if (problem.software.precision != Precision::Fp8) return problem.software.precision == Precision::Bf16;
  const Fp8Recipe recipe = fp8_recipe_of(problem);
  return recipe == Fp8Recipe::Mxfp8 ? problem.job.seq / layout.cp / layout.tp % 128 == 0
                                    : recipe != Fp8Recipe::Blockwise;
}

/// A graph of a layer needs weights that stay in place, which FSDP's do not, and cannot recompute a dropout's mask.
/// NVIDIA's recipes for sparse attention use none.
bool suits_layer_graphs(const Problem& problem, const Layout& layout) {
  const model::Model& model = problem.model;
  if (layout.zero >= 2 || has_indexer(model)) return false;
  if (layout.recompute != layout::Recompute::Selective) return true;
  const auto* const attention = model.find<model::Attention>();
  const auto* const latent = attention != nullptr ? nullptr : model.find<model::LatentAttention>();
  return !model.residual_dropout && !(attention != nullptr && attention->dropout) &&
         !(latent != nullptr && latent->dropout);
}

/// Those of the recomputed modules that this model has.
std::vector<Module> modules_in(const model::Model& model, const RecomputedModules& recomputed) {
  const auto* const moe = model.find<model::Moe>();
  std::vector<Module> modules = all_values<Module>();
  std::erase_if(modules, [&](Module module) {
    const bool exists = module == Module::LatentExpansion ? model.find<model::LatentAttention>() != nullptr
                        : module == Module::Mlp           ? model.find<model::Mlp>() != nullptr
                        : module == Module::SharedExperts ? moe != nullptr && moe->shared_width > 0
                                                          : moe != nullptr || module <= Module::Norms;
    return !exists || !recomputed.has(module);
  });
  return modules;
}

}  // namespace

Dispatch dispatch_of(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  if (software.dispatch || software.framework.design.dispatch != Dispatch::DeepEp)
    return software.dispatch.value_or(software.framework.design.dispatch);
  const cluster::Accelerator& device = problem.cluster.accelerator;
  if (layout.ep == 1 || !(device.is_hopper() || device.is_blackwell()) ||
      software.routing == framework::Routing::Capacity)
    return Dispatch::AllToAll;
  const bool has_racks = problem.cluster.has_nvlink_racks();
  const Dispatch fused = has_racks ? Dispatch::HybridEp : Dispatch::DeepEp;
  const bool exists = software.has(has_racks ? &Since::hybridep : &Since::deepep);
  return exists && !dispatcher_refusal(problem, layout, fused) ? fused : Dispatch::AllToAll;
}

bool overlaps_tensor(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  if (!software.tp_overlap.value_or(software.overlap) || !layout.sequence_parallel || layout.tp == 1) return false;
  if (is_megatron(problem) && !suits_userbuffers(problem, layout)) return false;
  // torchtitan's async TP takes only plain linear layers.
  const bool is_plain = software.method == framework::Method::Full && !cluster::is_quantized(software.precision);
  if (software.framework.base == "torchtitan" && !is_plain && !software.tp_overlap) return false;
  // GEMMs and collectives are fused through peer memory, which a network does not offer.
  const cluster::Link* const link = cluster::Fabric(problem.cluster, problem.job.gpus).outermost({layout.tp, 1});
  return software.framework.overlap.tensor > 0 && link->kind != cluster::LinkKind::Network;
}

Fp8Recipe fp8_recipe_of(const Problem& problem) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  if (problem.software.fp8_recipe || device.is_blackwell())
    return problem.software.fp8_recipe.value_or(Fp8Recipe::Mxfp8);
  // Megatron-LM's sharded Muon keeps weights in fp8 only with scales by block.
  const bool needs_blocks = problem.software.optimizer == framework::Optimizer::Muon && is_megatron(problem);
  return needs_blocks && device.compute_capability >= 9 ? Fp8Recipe::Blockwise : Fp8Recipe::Tensorwise;
}

framework::ContextComm context_comm_of(const Problem& problem) {
  using framework::ContextComm;
  const ContextComm own = problem.software.framework.design.context_comm;
  if (problem.software.cp_comm || own != ContextComm::Ring) return problem.software.cp_comm.value_or(own);
  if (has_indexer(problem.model) && is_megatron(problem)) return ContextComm::AllGather;
  // A ring takes neither a window nor sinks.
  for (const model::Layer& layer : problem.model.layers) {
    const auto* const attention = layer.empty() ? nullptr : std::get_if<model::Attention>(&layer.front());
    if (attention != nullptr && (attention->sinks || attention->window > 0)) return ContextComm::AllToAll;
  }
  return own;
}

bool compiles(const Problem& problem) {
  return problem.software.compile.value_or(problem.software.framework.design.compiles);
}

bool groups_gemms(const Problem& problem) {
  return problem.software.grouped_gemm.value_or(problem.software.has(&Since::grouped_gemm));
}

bool fuses_loss(const Problem& problem) {
  return problem.software.fused_loss.value_or(problem.software.framework.design.fuses_loss);
}

bool overlaps_experts(const Problem& problem, const Layout& layout, RecomputeScope scope) {
  const Software& software = problem.software;
  const bool wanted = software.ep_overlap.value_or(software.overlap && software.has(&Since::expert_overlap));
  if (!wanted || software.framework.overlap.expert == 0 || layout.ep == 1) return false;
  // Megatron-LM's pairing needs a forward and a backward pass of different micro-batches side by side, and experts that
  // are not recomputed.
  return (layout.pp == 1 || layout.schedule == layout::ScheduleKind::Interleaved) &&
         layout.micro_batches(problem.job) > 1 && layout.recompute != layout::Recompute::Full &&
         !RecomputedModules(software, scope).has(Module::Moe) && software.routing != framework::Routing::Capacity &&
         software.precision != Precision::Fp32 && software.dispatch != Dispatch::AllGather;
}

bool uses_cuda_graphs(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  // The hosts of such racks cannot keep up with their GPUs, so NVIDIA's recipes for them all use graphs.
  return software.framework.speed.graphed_issue < 1 &&
         software.cuda_graphs.value_or(problem.cluster.has_nvlink_racks() && software.has(&Since::cuda_graphs)) &&
         layout.recompute != layout::Recompute::Full && !layout.offloads(layout::Offload::Activations) &&
         (!is_megatron(problem) || suits_layer_graphs(problem, layout));
}

RecomputeScope recompute_scope_of(const Problem& problem, const Plan& plan) {
  return plan.recomputes_feed_forward ? RecomputeScope::FeedForward
                                      : recompute_scopes(problem.software, plan.layout.recompute).front();
}

Software settled(const Problem& problem, const Plan& plan) {
  const Layout& layout = plan.layout;
  const RecomputeScope scope = recompute_scope_of(problem, plan);
  Software software = problem.software;
  const framework::Framework& framework = problem.software.framework;
  if (framework.design.hop_plans) return software;  // Caravan's trainer decides as it runs
  if (software.precision == Precision::Fp8) software.fp8_recipe = fp8_recipe_of(problem);
  if (layout.ep > 1) software.dispatch = dispatch_of(problem, layout);
  if (layout.cp > 1) software.cp_comm = context_comm_of(problem);
  if (layout.tp > 1 && framework.overlap.tensor > 0) software.tp_overlap = overlaps_tensor(problem, layout);
  if (layout.ep > 1 && framework.overlap.expert > 0) software.ep_overlap = overlaps_experts(problem, layout, scope);
  if (framework.speed.graphed_issue < 1) software.cuda_graphs = uses_cuda_graphs(problem, layout);
  if (framework.speed.eager_passes != 1) software.compile = compiles(problem);
  if (framework.speed.unfused_loss_passes != 1) software.fused_loss = fuses_loss(problem);
  if (framework.design.selective_by_module && layout.recompute == layout::Recompute::Selective) {
    // An empty list would stand for the default modules.
    if (auto modules = modules_in(problem.model, RecomputedModules(software, scope)); !modules.empty())
      software.recompute_modules = std::move(modules);
  } else if (plan.recomputes_feed_forward && recompute_scopes(software, layout.recompute).size() > 1) {
    software.selective = framework::Selective::FeedForward;
  }
  return software;
}

Software without_idle_settings(const Problem& problem, const Layout& layout) {
  Software software = problem.software;
  const Software plain;
  const auto drop_if = [&](bool is_idle, auto Software::*... members) {
    if (is_idle) ((software.*members = plain.*members), ...);
  };
  drop_if(software.precision != Precision::Fp8, &Software::fp8_recipe);
  drop_if(layout.tp == 1, &Software::tp_overlap);
  drop_if(layout.cp == 1, &Software::cp_comm);
  drop_if(layout.ep == 1, &Software::dispatch, &Software::ep_overlap);
  drop_if(layout.recompute != layout::Recompute::Selective, &Software::selective, &Software::recompute_modules);
  const bool dense = problem.model.experts() == 0;
  drop_if(dense, &Software::routing);
  drop_if(dense || software.grouped_gemm == true, &Software::grouped_gemm);
  drop_if(dense || software.permute_fusion == true, &Software::permute_fusion);
  return software;
}

}  // namespace caravan::estimate
