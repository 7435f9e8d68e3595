#include "estimate/layer.h"

#include <cmath>
#include <span>

#include "estimate/kernels.h"
#include "estimate/settled.h"
#include "schedule/generators.h"

namespace caravan::estimate {
namespace {

using framework::Module;
using model::Operation;
using schedule::Phase;
using Kind = model::MemoryBound::Kind;
using Block = std::span<const Operation>;

bool is_stream(const Operation& operation, Kind kind) {
  const auto* pass = std::get_if<model::MemoryBound>(&operation.work);
  return pass != nullptr && pass->kind == kind;
}

bool mixes_tokens(const Operation& operation) {
  return std::holds_alternative<model::CoreAttention>(operation.work) ||
         std::holds_alternative<model::Scan>(operation.work);
}

/// Keys and values expand from a latent vector.
bool is_latent(const Operation& operation) {
  const auto* core = std::get_if<model::CoreAttention>(&operation.work);
  return core != nullptr && core->kv_heads > 1 && core->cached > 0 && core->cached < core->kv_heads * core->value_dim;
}

/// Repeats `share` of the forward pass during the backward pass.
void repeat_forward(Cost& cost, double share = 1) {
  schedule::PhaseTimes again = cost.forward * share;
  again[Phase::Backward] = std::exchange(again[Phase::Forward], {});
  cost.backward += again;
}

/// Keeps only `kept` between the passes. The rest comes back while the backward pass of these operations runs.
void keep_only(Cost& cost, Bytes kept) {
  kept = std::min(kept, cost.saved);
  cost.workspace += cost.saved - kept;
  cost.routed_workspace += std::exchange(cost.routed_saved, {});
  cost.saved = kept;
}

bool is_routed(const Operation& operation) { return operation.routed(); }

bool is_dense_activation(const Operation& operation) {
  return is_stream(operation, Kind::Activation) && !operation.routed();
}

/// Recomputes the operation at `i`, or drops what it saves, as far as modules smaller than a block ask for that.
void recompute_within(const Problem& problem, const RecomputedModules& modules, const OperationEstimator& estimator,
                      Block block, std::size_t i, Cost& cost) {
  const Operation& operation = block[i];
  const auto* core = std::get_if<model::CoreAttention>(&operation.work);
  if (core != nullptr && modules.has(Module::CoreAttention)) {
    repeat_forward(cost);
    const std::int64_t inputs = core->heads * core->key_dim + core->kv_heads * (core->key_dim + core->value_dim);
    keep_only(cost, estimator.size(inputs, operation, true));
  }
  // Transformer Engine fuses a norm into the GEMM after it, which leaves only those before MLA and experts to name.
  const auto stands_alone = [&](const Operation& norm) {
    return !problem.software.framework.design.selective_by_module ||
           (&norm == block.data() && (std::ranges::any_of(block, is_latent) || std::ranges::any_of(block, is_routed)));
  };
  const auto cheap = [&](const Operation& each) {
    return is_stream(each, Kind::Norm)
               ? modules.has(Module::Norms) && stands_alone(each)
               : is_stream(each, Kind::Activation) &&
                     (each.routed() ? modules.has(Module::ExpertActivation) : modules.has_other_activations());
  };
  const bool latent = modules.has(Module::LatentExpansion) && std::ranges::any_of(block, is_latent);
  const auto* matmul = std::get_if<model::Matmul>(&operation.work);
  const bool expands =
      latent && (is_stream(operation, Kind::Rotary) || (matmul != nullptr && matmul->split == model::Split::Output));
  // In a block with experts, only the shared ones are cut like a dense MLP.
  const bool shared =
      modules.has(Module::SharedExperts) && !operation.routed() &&
      (is_stream(operation, Kind::Activation) || (matmul != nullptr && matmul->split != model::Split::None)) &&
      std::ranges::any_of(block, is_routed);
  if (cheap(operation) || expands || shared) repeat_forward(cost);
  const bool follows_cheap = matmul != nullptr && i > 0 && cheap(block[i - 1]);
  const bool within_shared = shared && (matmul == nullptr || matmul->split == model::Split::Input);
  if ((latent && is_latent(operation)) || follows_cheap || within_shared) keep_only(cost, Bytes(0));
}

/// Returns what is saved of the operation's output.
Bytes recompute_alternately(const OperationEstimator& estimator, const Operation& operation, Cost& cost) {
  if (const auto* core = std::get_if<model::CoreAttention>(&operation.work))
    return estimator.size(core->heads * core->value_dim, operation, true);
  if (const auto* exchange = std::get_if<model::Exchange>(&operation.work))
    return cost.forward[Phase::AllToAll] > Seconds(0) ? estimator.size(exchange->width, operation, true) : Bytes(0);
  const auto* matmul = std::get_if<model::Matmul>(&operation.work);
  repeat_forward(cost, matmul != nullptr ? 0.5 : 1);
  return matmul == nullptr ? Bytes(0)
                           : estimator.size(matmul->out, operation, matmul->split == model::Split::Output) / 2;
}

/// Saves the layer's input and the results of GEMMs, of attention and of the all-to-all, and repeats the rest. The
/// routed experts' first GEMM is repeated too, and nothing needs the result of the layer's last.
void recompute_between_gemms(const OperationEstimator& estimator, const model::Operations& operations, Cost& layer) {
  Bytes kept = estimator.boundary();
  Bytes routed;
  Bytes last_result;
  for (const Operation& operation : operations) {
    const auto* matmul = std::get_if<model::Matmul>(&operation.work);
    if (const auto* core = std::get_if<model::CoreAttention>(&operation.work)) {
      kept +=
          estimator.size(core->heads * core->value_dim, operation, true) + estimator.gathered_keys(*core, operation);
    } else if (matmul != nullptr && !operation.routed()) {
      const Bytes result = estimator.size(matmul->out, operation, matmul->split == model::Split::Output);
      kept += result;
      if (matmul->split == model::Split::Input) last_result = result;
      if (matmul->split == model::Split::Output && estimator.splits_tensors())
        kept += estimator.cost_of(operation).saved;
    } else if (matmul != nullptr && matmul->split == model::Split::Input) {
      kept += estimator.size(matmul->out, operation, false);
      // Also the tokens that came for the experts, and a result that a bias is added to apart from the GEMM.
      if (estimator.splits_experts()) routed += estimator.size(matmul->out, operation, true) * (matmul->bias ? 2 : 1);
    } else if (!std::holds_alternative<model::Exchange>(operation.work) &&
               !(is_stream(operation, Kind::Permute) && estimator.splits_experts())) {
      layer.backward[Phase::Backward] += estimator.cost_of(operation).forward[Phase::Forward];
    }
  }
  const bool ends_densely = std::ranges::any_of(operations, is_dense_activation);
  const Bytes routed_saved = layer.routed_saved;
  keep_only(layer, kept + routed - (ends_densely ? last_result : Bytes(0)));
  layer.routed_saved = std::min(routed, routed_saved);
  layer.routed_workspace -= layer.routed_saved;
}

Cost estimate_block(const Problem& problem, const OperationEstimator& estimator, Block block, RecomputeScope scope) {
  const RecomputedModules modules(problem.software, scope);
  const bool is_feed_forward =
      std::ranges::none_of(block, mixes_tokens) &&
      std::ranges::any_of(block, [](const Operation& each) { return is_stream(each, Kind::Activation); });
  const bool whole = scope == RecomputeScope::FeedForward && is_feed_forward &&
                     modules.has(std::ranges::any_of(block, is_routed) ? Module::Moe : Module::Mlp);
  Cost total;
  Bytes outputs;
  bool gathered = false;
  for (std::size_t i = 0; i < block.size(); ++i) {
    const Operation& operation = block[i];
    Cost cost = estimator.cost_of(operation, gathered);
    const auto* matmul = std::get_if<model::Matmul>(&operation.work);
    if (matmul != nullptr && matmul->split != model::Split::None) gathered = matmul->split == model::Split::Output;

    if (scope == RecomputeScope::CheapParts || (scope == RecomputeScope::FeedForward && !whole))
      recompute_within(problem, modules, estimator, block, i, cost);
    if (scope == RecomputeScope::AlternateGemms) outputs += recompute_alternately(estimator, operation, cost);
    total.add(cost);
  }
  if (whole) repeat_forward(total);
  if (whole || scope == RecomputeScope::AlternateGemms)
    keep_only(total, outputs + estimator.boundary() * (whole ? 1 : 0.5));
  return total;
}

void hide_all_to_all(Cost& layer, double share, double hideable) {
  const Seconds exchange = layer.forward[Phase::AllToAll] + layer.backward[Phase::AllToAll];
  if (exchange == Seconds(0)) return;
  const double left =
      exposed(exchange, layer.forward[Phase::Forward] + layer.backward[Phase::Backward], share, hideable) / exchange;
  for (schedule::PhaseTimes* pass : {&layer.forward, &layer.backward})
    (*pass)[Phase::AllToAll] = (*pass)[Phase::AllToAll] * left;
}

void add_sharding(Cost& layer, const Problem& problem, const layout::Layout& layout) {
  const framework::Software& software = problem.software;
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const layout::Grid grid(layout, problem.job);
  const Bytes gradient = framework::state_bytes(software).gradient_message();
  const bool gathers = layout.zero == 3 || software.framework.design.fsdp2;
  Seconds gather;
  Seconds reduce;
  for (const auto& [local, copies] :
       {std::pair{layer.dense, grid.shards(grid.data())}, {layer.expert, grid.shards(grid.expert_data())}}) {
    const Bytes weights = working_weights(local, software);
    if (gathers && weights > Bytes(0)) gather += fabric.all_gather(copies, weights);
    if (local.trained > 0) reduce += fabric.all_gather(copies, local.trained * gradient);
    const Bandwidth shards_to_host = problem.cluster.accelerator.host_link * copies.size;
    if (offloads_weights(layout, software)) gather += weights / shards_to_host;
    if (offloads_gradients(layout, software)) reduce += local.trained * gradient / shards_to_host;
  }
  const double share = software.overlap ? software.framework.overlap.sharded : 0;
  layer.forward[Phase::Sharding] = exposed(gather, layer.forward.total(), share);
  layer.backward[Phase::Sharding] =
      exposed((layout.zero == 3 ? gather : Seconds(0)) + reduce, layer.backward.total(), share);
}

/// The device runs dry when the host cannot issue work as fast. Queues absorb some of that, so the corner is round.
Seconds wait_for_host(Seconds device, Seconds host) {
  const auto fourth = [](Seconds time) { return time.value() * time.value() * time.value() * time.value(); };
  return std::max(Seconds(0), Seconds(std::sqrt(std::sqrt(fourth(device) + fourth(host)))) - device);
}

/// A CUDA graph holds only what has the same shapes each time, so the host still issues the routed experts' work.
void add_host(Cost& layer, const Problem& problem, const layout::Layout& layout, RecomputeScope scope) {
  const double graphed = uses_cuda_graphs(problem, layout) ? problem.software.framework.speed.graphed_issue : 1;
  const Seconds issue = (layer.issue * graphed + layer.routed_issue) / problem.cluster.accelerator.host_speed;
  if (issue == Seconds(0)) return;
  const double backward_issues = scope == RecomputeScope::Everything ? 2.5 : 1.5;
  layer.forward[Phase::Host] = wait_for_host(layer.forward.total(), issue);
  layer.backward[Phase::Host] = wait_for_host(layer.backward.total(), backward_issues * issue);
}

/// Ranks that exchange within a layer wait there for the slowest.
void add_lockstep(Cost& layer, const Problem& problem, const layout::Layout& layout) {
  const framework::Framework& framework = problem.software.framework;
  const bool is_cpu = problem.cluster.accelerator.kind == cluster::DeviceKind::Cpu;
  const Phase phase = is_cpu && layer.forward[Phase::AllToAll] > Seconds(0) ? Phase::AllToAll : Phase::TensorParallel;
  if (layer.forward[phase] == Seconds(0) || (!is_cpu && overlaps_tensor(problem, layout))) return;
  const double share = is_cpu ? framework.speed.lockstep : framework.libraries.tensor_lockstep * std::log2(layout.tp);
  layer.forward[phase] += share * layer.forward[Phase::Forward];
  layer.backward[phase] += share * layer.backward[Phase::Backward];
}

}  // namespace

Bytes working_weights(const LocalParameters& local, const framework::Software& software) {
  return local.frozen + local.trained * cluster::value_size(cluster::outside_gemms(software.precision));
}

Cost estimate_operations(const Problem& problem, const OperationEstimator& estimator,
                         const model::Operations& operations, RecomputeScope scope) {
  Cost total;
  for (auto first = operations.begin(); first != operations.end();) {
    auto end =
        std::find_if(first, operations.end(), [](const Operation& each) { return is_stream(each, Kind::Residual); });
    if (end != operations.end()) ++end;
    total.add(estimate_block(problem, estimator, {first, end}, scope));
    first = end;
  }
  if (scope == RecomputeScope::BetweenGemms) recompute_between_gemms(estimator, operations, total);
  if (scope == RecomputeScope::Everything) {
    repeat_forward(total);
    keep_only(total, estimator.boundary());
  }
  total.largest_dense = working_weights(total.dense, problem.software);
  total.largest_expert = working_weights(total.expert, problem.software);
  return total;
}

bool runs_paired(const Problem& problem, const layout::Layout& layout) {
  return problem.software.overlap && problem.software.framework.design.pairs_passes &&
         schedule::can_pair(layout, layout.micro_batches(problem.job));
}

double expert_overlap(const Problem& problem, const layout::Layout& layout, RecomputeScope scope) {
  const framework::Software& software = problem.software;
  const bool wanted = software.ep_overlap.value_or(software.overlap);
  if (layout.schedule == layout::ScheduleKind::DualPipeV) return wanted ? software.framework.overlap.paired : 0;
  if (software.framework.design.pairs_passes) {
    // The passes that warm the pipeline up, and those that drain it, have no partner.
    const double passes = static_cast<double>(layout.micro_batches(problem.job)) * layout.vpp;
    const double alone = (layout.pp - 1) + (layout.vpp - 1) * layout.pp + 1;
    return runs_paired(problem, layout) ? software.framework.overlap.expert * std::max(0.0, 1 - alone / passes) : 0;
  }
  return overlaps_experts(problem, layout, scope) ? software.framework.overlap.expert : 0;
}

double best_expert_overlap(const Problem& problem) {
  const framework::Framework& framework = problem.software.framework;
  const bool dual = std::ranges::count(framework.rules.schedules, layout::ScheduleKind::DualPipeV) > 0;
  const bool wanted = problem.software.overlap || problem.software.ep_overlap == true;
  return wanted ? std::max(framework.overlap.expert, dual ? framework.overlap.paired : 0) : 0;
}

Cost in_context(Cost layer, const Problem& problem, const layout::Layout& layout, RecomputeScope scope) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  if (const double share = expert_overlap(problem, layout, scope); share > 0) {
    const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
    const double taken = dispatcher_of(problem, dispatch_of(problem, layout)).multiprocessors;
    hide_all_to_all(layer, share * (1 - taken), fabric.hideable(layout::Grid(layout, problem.job).expert_slices()));
  }
  add_lockstep(layer, problem, layout);
  add_host(layer, problem, layout, scope);
  if (shards_each_pass(layout)) add_sharding(layer, problem, layout);
  if (layout.offloads(layout::Offload::Activations)) {
    constexpr double kHidden = 0.9;
    const Seconds copy = layer.saved / device.host_link;
    layer.forward[Phase::Offload] = exposed(copy, layer.forward.total(), kHidden);
    layer.backward[Phase::Offload] = exposed(copy, layer.backward.total(), kHidden);
    // One layer is in use while the next is on its way.
    layer.workspace += 2 * layer.saved;
    layer.routed_workspace += 2 * std::exchange(layer.routed_saved, {});
    layer.offloaded = std::exchange(layer.saved, {});
  }
  return layer;
}

}  // namespace caravan::estimate
