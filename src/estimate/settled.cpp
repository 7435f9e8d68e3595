#include "estimate/settled.h"

#include <algorithm>

#include "base/names.h"
#include "cluster/collectives.h"
#include "layout/grid.h"

namespace caravan::estimate {
namespace {

using cluster::Precision;
using framework::Dispatch;
using framework::Module;
using framework::Software;
using layout::Layout;

/// DeepEP and HybridEP move tokens of bf16 or less over NVLink, and between nodes by RDMA that their kernels start.
bool has_fused_dispatcher(const Problem& problem, const Layout& layout) {
  const cluster::Cluster& cluster = problem.cluster;
  const cluster::Link* const link =
      cluster::Fabric(cluster, problem.job.gpus).outermost(layout::Grid(layout, problem.job).expert_slices());
  return (cluster.accelerator.is_hopper() || cluster.accelerator.is_blackwell()) && cluster.nvlink_span() > 0 &&
         link != nullptr && (link == &cluster.links.front() || link->gpu_initiated) &&
         cluster::outside_gemms(problem.software.precision) == Precision::Bf16 &&
         problem.software.routing != framework::Routing::Capacity;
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
  if (layout.ep == 1 || !has_fused_dispatcher(problem, layout)) return Dispatch::AllToAll;
  return problem.cluster.has_nvlink_racks() ? Dispatch::HybridEp : Dispatch::DeepEp;
}

bool overlaps_tensor(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  if (!software.tp_overlap.value_or(software.overlap) || !layout.sequence_parallel || layout.tp == 1) return false;
  // GEMMs and collectives are fused through peer memory, which a network does not offer.
  const cluster::Link* const link = cluster::Fabric(problem.cluster, problem.job.gpus).outermost({layout.tp, 1});
  return software.framework.overlap.tensor > 0 && link->kind != cluster::LinkKind::Network;
}

framework::Fp8Recipe fp8_recipe_of(const Problem& problem) {
  using framework::Fp8Recipe;
  return problem.software.fp8_recipe.value_or(problem.cluster.accelerator.is_blackwell() ? Fp8Recipe::Mxfp8
                                                                                         : Fp8Recipe::Tensorwise);
}

framework::ContextComm context_comm_of(const Problem& problem) {
  using framework::ContextComm;
  const ContextComm own = problem.software.framework.design.context_comm;
  if (problem.software.cp_comm || own != ContextComm::Ring) return problem.software.cp_comm.value_or(own);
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

bool fuses_loss(const Problem& problem) {
  return problem.software.fused_loss.value_or(problem.software.framework.design.fuses_loss);
}

bool overlaps_experts(const Problem& problem, const Layout& layout, RecomputeScope scope) {
  const Software& software = problem.software;
  if (!software.ep_overlap.value_or(software.overlap) || software.framework.overlap.expert == 0 || layout.ep == 1)
    return false;
  // Megatron-LM's pairing needs a forward and a backward pass of different micro-batches side by side, and experts that
  // are not recomputed.
  return (layout.pp == 1 || layout.schedule == layout::ScheduleKind::Interleaved) &&
         layout.micro_batches(problem.job) > 1 && layout.recompute != layout::Recompute::Full &&
         !RecomputedModules(software, scope).has(Module::Moe) && software.routing != framework::Routing::Capacity &&
         software.precision != Precision::Fp32 && software.dispatch != Dispatch::AllGather &&
         problem.model.mtp_layers.size() <= 1;
}

bool uses_cuda_graphs(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  // The hosts of such racks cannot keep up with their GPUs, so NVIDIA's recipes for them all use graphs.
  return software.framework.speed.graphed_issue < 1 &&
         software.cuda_graphs.value_or(problem.cluster.has_nvlink_racks()) &&
         layout.recompute != layout::Recompute::Full && !layout.offloads(layout::Offload::Activations);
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
    software.recompute_modules = modules_in(problem.model, RecomputedModules(software, scope));
    software.selective = Software().selective;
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
