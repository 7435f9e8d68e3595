#include "estimate/operation_estimator.h"

#include <cmath>

#include "alltoall/dispatch.h"
#include "base/overloaded.h"
#include "estimate/all_to_all.h"
#include "estimate/kernels.h"
#include "estimate/settled.h"

namespace caravan::estimate {
namespace {

using framework::Dispatch;
using model::Operation;
using schedule::Phase;

using Kind = model::MemoryBound::Kind;

constexpr Bytes kFloat{4};

Cost computing(Seconds forward, Seconds backward) {
  Cost cost;
  cost.forward[Phase::Forward] = forward;
  cost.backward[Phase::Backward] = backward;
  return cost;
}

/// The standard deviation of the experts' loads over their mean, in the tokens that one set of experts gets at a time.
double load_spread(const Problem& problem, const layout::Layout& layout) {
  const double experts = problem.model.experts();
  if (const std::optional<double> own = problem.software.framework.speed.load_spread)
    return *own * std::min(1.0, experts / 128);
  // What stays over a whole corpus. Under a balancing loss that is OLMoE's on C4; a bias corrects most of it.
  constexpr double kUnderLoss = 0.41;
  constexpr double kUnderBias = 0.1;
  // Each sequence also has experts of its own, which evens out over many. This is fitted to Qwen3-235B's runs with and
  // without forced balance, and OLMoE's layers reach it on code alone.
  constexpr double kOfOneSequence = 1.2;
  const double sequences =
      layout.micro_batch * std::max(1.0, static_cast<double>(layout.ep) * layout.etp / layout.tp / layout.cp);
  // Few experts cannot specialise as far: the busiest of Mixtral's 8 gets 1.1 times the mean.
  const double fineness = std::min(1.0, experts / 64);
  return fineness *
         std::hypot(problem.model.balanced_by_bias ? kUnderBias : kUnderLoss, kOfOneSequence / std::sqrt(sequences));
}

}  // namespace

double worst_routing_skew(const model::Model& model, const layout::Layout& layout) {
  const model::Moe* const moe = model.find<model::Moe>();
  if (moe == nullptr) return 1;
  return std::min<double>(layout.ep, static_cast<double>(moe->experts) / static_cast<double>(moe->top_k));
}

double routing_skew(const Problem& problem, const layout::Layout& layout) {
  const framework::Software& software = problem.software;
  if (layout.ep == 1 || (software.routing != framework::Routing::Dropless && !software.routing_skew)) return 1;
  // A rank's load sums its experts' loads; the largest of n normal values lies about sqrt(2 ln n) deviations up.
  const double deviation =
      load_spread(problem, layout) / std::sqrt(static_cast<double>(problem.model.experts()) / layout.ep);
  return std::min(software.routing_skew.value_or(1 + deviation * std::sqrt(2 * std::log(layout.ep))),
                  worst_routing_skew(problem.model, layout));
}

OperationEstimator::OperationEstimator(const Problem& problem, const layout::Layout& layout, bool under_autocast)
    : problem_(problem),
      device_(problem.cluster.accelerator),
      software_(problem.software),
      design_(software_.framework.design),
      speed_(speed_of(problem)),
      footprint_(footprint_of(problem, layout)),
      layout_(layout),
      grid_(layout, problem.job),
      fabric_(problem.cluster, problem.job.gpus),
      precision_(cluster::outside_gemms(software_.precision)),
      value_(cluster::value_size(precision_)),
      tokens_(static_cast<double>(layout.micro_batch) * problem.job.seq / layout.cp),
      skew_(routing_skew(problem, layout)),
      dispatch_(dispatch_of(problem, layout)),
      dispatcher_(dispatcher_of(problem, dispatch_)),
      overlaps_tensor_(overlaps_tensor(problem, layout)),
      own_gpu_kernels_(design_.own_gpu_kernels && device_.kind == cluster::DeviceKind::Gpu),
      slowdown_(device_.peak.at(software_.precision) / framework::peak_rate(software_, device_)),
      under_autocast_(under_autocast),
      widening_(under_autocast && software_.method == framework::Method::Full ? kFloat / value_ : 1) {}

Bytes OperationEstimator::size(std::int64_t width, const Operation& operation, bool split) const {
  const Bytes whole = tokens_ * static_cast<double>(operation.top_k * width) * value_;
  // A rank receives as many routed tokens as it sends, so expert parallelism does not shrink them.
  if (operation.routed()) return whole / layout_.tp * (split ? skew_ : 1);
  return split || layout_.sequence_parallel ? whole / layout_.tp : whole;
}

Bytes OperationEstimator::saved_input(Bytes input) const {
  return design_.saves_fp8_inputs ? input * (cluster::value_size(software_.precision) / value_) : input;
}

LocalParameters OperationEstimator::local_parameters(double parameters) const {
  return software_.method == framework::Method::Full ? LocalParameters{parameters}
                                                     : LocalParameters{0, parameters * value_};
}

Cost OperationEstimator::cost_of(const Operation& operation, bool input_gathered) const {
  Cost cost = std::visit(Overloaded{[&](const model::Matmul& work) { return cost_of(work, operation, input_gathered); },
                                    [&](const auto& work) { return cost_of(work, operation); }},
                         operation.work);
  const auto* const pass = std::get_if<model::MemoryBound>(&operation.work);
  if (pass != nullptr && pass->read + pass->written == 0) {
    cost.forward = cost.backward = {};  // parameters that a neighbouring kernel uses
  } else if (operation.routed()) {
    // A rank sends the same number of tokens each time, so only what it receives changes shape.
    (pass != nullptr && !pass->split ? cost.issue : cost.routed_issue) += speed_.routed_operation;
  } else {
    cost.issue += speed_.operation;
  }
  if (operation.routed()) {
    cost.saved = cost.saved * widening_;
    cost.workspace = cost.workspace * widening_;
  }
  // The permutations are on the sending side, which skew does not reach.
  if (operation.routed() && (pass == nullptr || pass->split)) {
    cost.routed_saved = cost.saved;
    cost.routed_workspace = cost.workspace;
  }
  return cost;
}

Cost OperationEstimator::eager_attention(const model::CoreAttention& work) const {
  // Every score is computed and stored, masked or not.
  const double heads = static_cast<double>(work.heads) / layout_.tp * layout_.micro_batch;
  const double keys = problem_.job.seq;
  const double queries = keys / layout_.cp;
  const auto gemm = [&](double m, double n, double k) { return gemm_time({m, n, k, heads}, precision_); };
  const auto key_dim = static_cast<double>(work.key_dim);
  const auto value_dim = static_cast<double>(work.value_dim);
  const Seconds gemms = gemm(queries, keys, key_dim) + gemm(queries, value_dim, keys);
  const Bytes scores = heads * queries * keys * value_;
  const Bytes dropout = work.dropout ? 2.5 * scores : Bytes(0);
  const Bytes touched = design_.causal_softmax ? scores / 2 : scores;
  Cost cost = computing(gemms + memory_time(2 * touched + dropout, speed_.score_passes),
                        2 * gemms + memory_time(3 * touched + dropout, speed_.score_passes));
  cost.saved = work.dropout ? 2.5 * scores : scores;
  cost.workspace = 2 * scores;
  cost.issue = 3 * speed_.operation;
  return cost;
}

Bytes OperationEstimator::keys_and_values(const model::CoreAttention& work, const Operation& operation) const {
  return size(std::max<std::int64_t>(work.kv_heads, layout_.tp) * (work.key_dim + work.value_dim), operation, true);
}

Bytes OperationEstimator::gathered_keys(const model::CoreAttention& work, const Operation& operation) const {
  const bool saved =
      design_.saves_gathered_keys && layout_.cp > 1 && context_comm_of(problem_) == framework::ContextComm::AllGather;
  return saved ? keys_and_values(work, operation) * layout_.cp : Bytes(0);
}

Cost OperationEstimator::cost_of(const model::CoreAttention& work, const Operation& operation) const {
  const int seq = problem_.job.seq;
  const bool trades_heads = layout_.cp > 1 && context_comm_of(problem_) == framework::ContextComm::AllToAll;
  Cost cost;
  if (software_.attention == framework::AttentionKernel::Eager) {
    cost = eager_attention(work);
  } else {
    const int pieces = trades_heads ? 1 : layout_.cp;
    const double speed = speed_.attention * (pieces > 1 ? speed_.ring_attention : 1);
    const Flops flops = tokens_ / layout_.tp / speed * model::forward_flops(operation, seq, model::Masking::Causal);
    const double keys = std::min(model::keys_per_query(work, seq, model::Masking::Causal), seq / 2.0 / pieces);
    const double width = static_cast<double>(work.key_dim + work.value_dim) / 2;
    // PyTorch's way to cuDNN takes neither a window nor fp32.
    const bool for_cudnn = precision_ != cluster::Precision::Fp32 && (work.window == 0 || work.window >= seq);
    const bool native = design_.native_attention && software_.has(&framework::Since::native_attention) &&
                        (for_cudnn || !own_gpu_kernels_);
    const auto time = [&](Flops part) {
      return device_.attention_time(part, keys, width, precision_, native) * slowdown_;
    };
    // The backward pass has five GEMMs to the forward's two: it computes the scores again.
    cost = computing(time(flops), time(2.5 * flops));
    cost.saved = tokens_ * static_cast<double>(work.heads) / layout_.tp * kFloat;
  }
  const Bytes keys = keys_and_values(work, operation);
  const Bytes inputs = size(work.heads * work.key_dim, operation, true) + keys;
  cost.saved += inputs + std::max(Bytes(0), gathered_keys(work, operation) - keys);
  cost.workspace += 2 * inputs;
  // Attention keeps its output by head, and the next GEMM by token.
  if (trades_heads && software_.framework.rules.trades_heads)
    cost.saved += size(work.heads * work.value_dim, operation, true);
  if (layout_.cp > 1)
    add_context_parallelism(keys, size(work.heads * (work.key_dim + work.value_dim), operation, true), cost);
  return cost;
}

void OperationEstimator::add_context_parallelism(Bytes keys_and_values, Bytes queries_and_outputs, Cost& cost) const {
  Seconds& forward = cost.forward[Phase::ContextParallel];
  Seconds& backward = cost.backward[Phase::ContextParallel];
  const framework::ContextComm kind = context_comm_of(problem_);
  if (kind == framework::ContextComm::AllToAll) {
    backward = forward = fabric_.all_to_all(grid_.context(), keys_and_values + queries_and_outputs);
    cost.workspace += keys_and_values + queries_and_outputs;
    cost.issue += 4 * speed_.collective;
    return;
  }
  // Keys and values reach every rank, and backward their gradients return. Only a ring can compute meanwhile.
  const bool is_ring = kind == framework::ContextComm::Ring;
  const Seconds gather = fabric_.all_gather(grid_.context(), keys_and_values * layout_.cp);
  const double hidden = is_ring && software_.overlap ? software_.framework.overlap.context : 0;
  forward = exposed(gather, cost.forward[Phase::Forward], hidden);
  backward = exposed(2 * gather, cost.backward[Phase::Backward], hidden);
  cost.workspace += (is_ring ? 4 : 2 * layout_.cp) * keys_and_values;
  cost.issue += (is_ring ? layout_.cp : 2) * speed_.collective;
}

Cost OperationEstimator::cost_of(const model::Scan& work, const Operation& operation) const {
  // A chunked scan is several kernels of small GEMMs, like attention over a short window.
  constexpr double kChunk = 64;
  constexpr double kKernels = 3;
  const Flops flops = tokens_ / layout_.tp * model::forward_flops(operation, problem_.job.seq, model::Masking::Causal);
  const Seconds forward = std::max(device_.attention_time(flops, kChunk, 2 * kChunk, precision_, false),
                                   memory_time(size(work.read + work.written, operation, true), kKernels));
  Cost cost = computing(forward, 3 * forward);
  cost.saved = size(work.saved, operation, true);
  cost.workspace = 2 * size(work.read + work.written, operation, true);
  cost.issue = kKernels * speed_.operation;
  if (design_.recomputes_scans) cost = scan_in_fp32(flops, size(work.read + work.written, operation, true));
  // A scan needs whole sequences, so context-parallel ranks trade tokens for heads around it.
  cost.forward[Phase::ContextParallel] =
      fabric_.all_to_all(grid_.context(), size(work.read + work.written, operation, true));
  cost.backward[Phase::ContextParallel] = cost.forward[Phase::ContextParallel];
  return cost;
}

/// A GPU's passes are counted by bench/gpu_budget.py, and its workspace is what the backward pass holds at once. A CPU
/// takes a few heads at a time, in its cache.
Cost OperationEstimator::scan_in_fp32(Flops flops, Bytes operands) const {
  constexpr double kSide = 64;
  const Bytes wide = operands * (kFloat / value_);
  const double products = flops.value() / (2 * kSide * kSide * kSide);
  const Seconds forward = gemm_time({kSide, kSide, kSide, products}, cluster::Precision::Fp32) +
                          memory_time(wide, own_gpu_kernels_ ? 9.3 : 4);
  Cost cost = computing(forward, 3.3 * forward);
  cost.workspace = own_gpu_kernels_ ? 7.5 * wide : operands;
  if (own_gpu_kernels_) cost.issue = 3 * problem_.job.seq / kSide * speed_.operation;
  return cost;
}

Cost OperationEstimator::copy_routed_tokens(const model::MemoryBound& work, const Operation& operation) const {
  const Bytes copies = size(work.read, operation, false);
  const Bytes tokens = copies / static_cast<double>(operation.top_k);
  const bool dispatched = !gathers_in_place();
  const Bytes held = dispatched ? copies * copied_share(work.read, operation) : tokens;
  const Seconds for_experts = memory_time((held + copies) * layout_.etp * skew_, 1);
  const Seconds for_dispatch = dispatched ? memory_time(tokens + held * layout_.etp, 1) : Seconds(0);
  // Backward, the weight gradients copy the routed tokens once more.
  Cost cost = computing(for_experts + for_dispatch, 2 * for_experts + for_dispatch);
  // Half of a route's choice, weight, place and source; there are two permutations.
  cost.saved = size(1, operation, false) / value_ * 2 * kFloat;
  return cost;
}

double OperationEstimator::saved_multiple(const model::MemoryBound& work) const {
  if (work.kind == Kind::Activation) return footprint_.activation;
  if (work.kind != Kind::Norm) return 1;
  // What it saves for its weight's gradient has the type of its input.
  return footprint_.norm + (work.split ? 0 : (widening_ - 1) * footprint_.eager_norm_weight);
}

Cost OperationEstimator::cost_of(const model::MemoryBound& work, const Operation& operation) const {
  const bool permutes = work.kind == Kind::Permute;
  if (permutes && copies_routed_tokens()) return copy_routed_tokens(work, operation);
  if (permutes && gathers_in_place()) return {};
  const auto values = [&](std::int64_t width) { return size(width, operation, work.split); };
  double passes = permutes || work.kind == Kind::Route ? speed_.permute_passes : speed_.stream_passes;
  if (permutes) passes *= copied_share(work.read, operation) * (layout_.ep > 1 ? dispatcher_.permutations : 1);
  if (operation.routed() && cluster::is_quantized(software_.precision)) passes *= speed_.fp8_expert_passes;
  // The backward pass reads the saved values and one gradient, and writes the other.
  Cost cost = computing(memory_time(values(work.read + work.written), passes),
                        memory_time(values(work.read + work.written + work.saved), passes));
  cost.saved = values(work.saved) * saved_multiple(work);
  if (work.kind == Kind::Route && design_.fused_experts) cost.saved = cost.saved * (kFloat / value_);
  if (permutes) cost.saved += values(work.written) * footprint_.routed_copies / 2;  // there are two permutations
  cost.workspace = values(work.read + work.written) * (permutes ? footprint_.permute_copies / 2 : 1);
  const auto parameters = static_cast<double>(work.parameters);
  if (operation.routed()) {
    cost.expert = local_parameters(parameters * static_cast<double>(operation.experts) / layout_.ep);
  } else {
    cost.dense = local_parameters(parameters);
  }
  return cost;
}

Cost OperationEstimator::cost_of(const model::Exchange& work, const Operation& operation) const {
  const Bytes routed_tokens = size(work.width, operation, true);
  Cost cost;
  cost.forward[Phase::AllToAll] = all_to_all(work, operation, deduplicates(work, operation)) * speed_.learnt_all_to_all;
  // The ranks that share an expert each need all of its tokens.
  if (!design_.hop_plans)
    cost.forward[Phase::TensorParallel] = fabric_.all_gather(grid_.expert_tensor(), routed_tokens * layout_.etp);
  cost.backward = cost.forward;
  cost.workspace = layout_.etp > 1 ? routed_tokens * layout_.etp : Bytes(0);
  if (dispatch_ == Dispatch::AllGather && layout_.ep > 1) cost.workspace += all_tokens(work, operation);
  if (design_.hop_plans && layout_.ep * layout_.etp > 1) {
    // The copies that leave, those that arrive, the results, and the same for their gradients, in buffers of each size.
    constexpr double kBuffers = 10;
    const double share = copied_share(work.width, operation);
    // A GPU holds no idle buffers: only three of those at a time, beside the experts' own copy and its result.
    cost.workspace = (own_gpu_kernels_ ? 3 * share + 2 : kBuffers * share) * routed_tokens * layout_.etp;
  }
  cost.routed_issue = speed_.collective * ((layout_.ep > 1 ? 1 : 0) + (layout_.etp > 1 ? 1 : 0));
  if (layout_.ep > 1) cost.routed_issue += (dispatcher_.operations - 1) * speed_.routed_operation;
  return cost;
}

Cost OperationEstimator::cost_of(const model::Lookup& work, const Operation& operation) const {
  if (work.hashes > 0) {
    // Each rank holds a share of the rows, sends those that the others ask for, and adds to their gradients alone.
    const Bytes rows = size(work.hashes * work.width, operation, false);
    Cost cost = computing(memory_time(2 * rows, 1), memory_time(3 * rows, 1));
    cost.expert = local_parameters(static_cast<double>(work.entries * work.width) / layout_.ep / layout_.etp);
    cost.backward[Phase::AllToAll] = cost.forward[Phase::AllToAll] = fabric_.all_to_all(grid_.expert_slices(), rows);
    return cost;
  }
  const double parameters = static_cast<double>(work.entries * work.width) / (work.split ? layout_.tp : 1);
  const Bytes routed_tokens = size(work.width, operation, false);
  Cost cost = computing(memory_time(2 * routed_tokens, 1), memory_time(3 * routed_tokens, 1));
  cost.dense = local_parameters(parameters);
  if (!design_.fused_experts && cost.dense.trained > 0) {
    // PyTorch makes a dense gradient of the whole table, and then adds it.
    if (!design_.fsdp2) cost.workspace = parameters * value_;
    cost.backward[Phase::Backward] += memory_time(parameters * (2 * value_ + 2 * kFloat), 1);
  }
  if (work.split) {
    const Seconds gather = fabric_.all_gather(grid_.tensor(), tokens_ * static_cast<double>(work.width) * value_);
    cost.forward[Phase::TensorParallel] = layout_.sequence_parallel ? gather : 2 * gather;
    cost.backward[Phase::TensorParallel] = layout_.sequence_parallel ? gather : Seconds(0);
  }
  return cost;
}

Cost OperationEstimator::cost_of(const model::CrossEntropy& work, const Operation& operation) const {
  const Bytes logits = size(work.vocabulary, operation, true);
  const double by_tokens = chunks_loss(problem_, layout_) ? tokens_ / design_.loss_chunk_tokens_on(device_.kind) : 1;
  const double chunks = std::max<double>(software_.logit_chunks(), software_.loss_chunks ? 1 : by_tokens);
  if (own_gpu_kernels_) {
    // One kernel reads the logits, and the other overwrites them.
    Cost cost = computing(memory_time(logits, 1), memory_time(2 * logits, 1));
    cost.logits = logits / chunks;
    return cost;
  }
  Cost cost = computing(memory_time(2 * logits, speed_.logit_passes), memory_time(2 * logits, speed_.logit_passes));
  cost.logits = logits / value_ / chunks * std::max(footprint_.logit, value_);
  if (design_.loss_tile > Bytes(0) && fuses_loss(problem_)) {
    // The gradient of the hidden states is summed over the tiles in fp32.
    const std::int64_t hidden = problem_.model.hidden;
    cost.logits = std::min(logits, design_.loss_tile) + size(hidden, operation, false) * (1 + kFloat / value_);
    const cluster::GemmShape again{tokens_, static_cast<double>(work.vocabulary), static_cast<double>(hidden)};
    cost.backward[Phase::Backward] += gemm_time(again, precision_) / speed_.gemm;
  }
  return cost;
}

Bytes OperationEstimator::all_tokens(const model::Exchange& work, const Operation& operation) const {
  return size(work.width, operation, false) / static_cast<double>(operation.top_k) * layout_.ep;
}

Seconds OperationEstimator::all_to_all(const model::Exchange& work, const model::Operation& operation,
                                       bool deduplicated) const {
  if (layout_.ep == 1 && (layout_.etp == 1 || !design_.hop_plans)) return {};
  const Bytes routed_tokens = size(work.width, operation, true);
  const auto top_k = static_cast<int>(operation.top_k);
  if (design_.hop_plans) {
    return AllToAllEstimator(problem_.cluster, problem_.job.gpus, grid_.expert_slices())
        .dispatch({routed_tokens / top_k, static_cast<int>(operation.experts), top_k, layout_.etp}, deduplicated);
  }
  if (dispatch_ == Dispatch::AllGather) return fabric_.all_gather(grid_.expert(), all_tokens(work, operation));
  const framework::Dispatcher used = deduplicated ? dispatcher_ : dispatcher_of(problem_, Dispatch::AllToAll);
  cluster::Routes routes{.direct_efficiency = used.direct, .network_efficiency = used.network};
  if (deduplicated) {
    routes.copies = top_k;
    routes.groups = static_cast<int>(work.groups.count);
    routes.chosen_groups = static_cast<int>(work.groups.chosen);
  }
  // Such dispatchers send tokens out in fp8 when the GEMMs take them so, and bring results back in 16 bits.
  const double narrowed = deduplicated && cluster::is_quantized(software_.precision) ? 0.75 : 1;
  return fabric_.all_to_all(grid_.expert(), routed_tokens * narrowed, routes);
}

bool OperationEstimator::deduplicates(const model::Exchange& work, const model::Operation& operation) const {
  // Padded tokens have no common destination to share.
  if (software_.routing == framework::Routing::Capacity && !design_.hop_plans) return false;
  if (dispatch_ == Dispatch::Auto) return all_to_all(work, operation, true) < all_to_all(work, operation, false);
  if (dispatch_ == Dispatch::AsRouted) return work.groups.chosen < work.groups.count;
  return dispatch_ == Dispatch::Dedup || dispatch_ == Dispatch::DeepEp || dispatch_ == Dispatch::HybridEp;
}

double OperationEstimator::copied_share(std::int64_t width, const model::Operation& operation) const {
  if (!design_.hop_plans || !design_.fused_experts || !deduplicates({width}, operation)) return 1;
  const auto experts = static_cast<int>(operation.experts);
  const auto top_k = static_cast<int>(operation.top_k);
  return layout_.ep * alltoall::chance_of_any(static_cast<double>(experts) / layout_.ep, experts, top_k) / top_k;
}

bool deduplicates(const Problem& problem, const layout::Layout& layout) {
  for (const model::Layer& layer : problem.model.layers) {
    for (const model::Operation& operation : model::layer_operations(problem.model, layer)) {
      const auto* const work = std::get_if<model::Exchange>(&operation.work);
      if (work != nullptr) return OperationEstimator(problem, layout).deduplicates(*work, operation);
    }
  }
  return false;
}

}  // namespace caravan::estimate
