#include "serving/replica_estimator.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "cluster/collectives.h"

namespace caravan::serving {
namespace {

using cluster::Precision;
using model::CoreAttention;
using model::Operation;
using model::Split;

constexpr Bytes kValue{2};

Precision default_precision(const cluster::Accelerator& device) {
  for (const Precision precision : {Precision::Bf16, Precision::Fp16, Precision::Fp32}) {
    if (device.peak.contains(precision)) return precision;
  }
  return device.peak.begin()->first;
}

/// The inputs that the convolution still needs, in 16 bits, and the state itself, in 32.
Bytes recurrent_state(const model::Block& block) {
  const auto size = [](std::int64_t inputs, std::int64_t state) {
    return static_cast<double>(inputs + 2 * state) * kValue;
  };
  if (const auto* delta = std::get_if<model::DeltaNet>(&block)) {
    const std::int64_t values = delta->value_heads * delta->value_dim;
    return size((2 * delta->key_heads * delta->key_dim + values) * delta->kernel, values * delta->key_dim);
  }
  if (const auto* mamba = std::get_if<model::Mamba>(&block)) {
    const std::int64_t inner = mamba->heads * mamba->head_dim;
    return size((inner + 2 * mamba->groups * mamba->state) * mamba->kernel, inner * mamba->state);
  }
  return {};
}

/// The values that a query reads for each key. They may lie in an earlier layer's cache.
std::int64_t values_per_key(const CoreAttention& work) {
  const std::int64_t own = std::max(work.cached, work.cached_per_summary);
  return own > 0 ? own : work.kv_heads * (work.key_dim + work.value_dim);
}

/// All heads read one vector, which is then whole on every GPU.
bool is_latent(const CoreAttention& work) {
  return values_per_key(work) != work.kv_heads * (work.key_dim + work.value_dim);
}

double cache_share(const CoreAttention& work, int tp) {
  if (is_latent(work)) return 1;
  return static_cast<double>(ceil_div<std::int64_t>(work.kv_heads, tp)) / static_cast<double>(work.kv_heads);
}

double cached_values(const CoreAttention& work, std::int64_t tokens) {
  const std::int64_t reach = std::max(work.window, work.chunk);
  const std::int64_t summaries = work.stride > 0 ? tokens / work.stride : 0;
  return static_cast<double>((reach > 0 ? std::min(reach, tokens) : tokens) * work.cached +
                             summaries * work.cached_per_summary);
}

/// That all the queries of a sequence meet.
double keys_met(const CoreAttention& work, std::int64_t tokens) {
  return tokens > 0 ? static_cast<double>(tokens) * model::keys_per_query(work, tokens, model::Masking::Causal) : 0;
}

double mean_keys(const CoreAttention& work, Span span) {
  return (keys_met(work, span.end) - keys_met(work, span.past)) / span.length();
}

/// Among how many GPUs a matrix is cut.
int parts_of(const Operation& operation, Replica replica) {
  return operation.routed() ? std::max(1, replica.tp / replica.ep) : replica.tp;
}

/// A rank that has room for more than its share holds redundant experts.
double experts_held(const Operation& operation, Replica replica) {
  return operation.routed() ? static_cast<double>(ceil_div<std::int64_t>(operation.experts, replica.ep)) : 1;
}

/// The GEMM that takes weights of this format as they are; nothing if they are widened to 16 bits first.
std::optional<Precision> narrow_arithmetic(NumberFormat format, bool is_mxfp4, const cluster::Accelerator& device) {
  if (format == NumberFormat::Fp8 && device.peak.contains(Precision::Fp8)) return Precision::Fp8;
  if (format != NumberFormat::Fp4 || !device.peak.contains(Precision::Nvfp4)) return std::nullopt;
  // MXFP4 meets activations of 8 bits.
  return is_mxfp4 && device.peak.contains(Precision::Fp8) ? Precision::Fp8 : Precision::Nvfp4;
}

}  // namespace

ReplicaEstimator::ReplicaEstimator(const model::Model& model, const cluster::Cluster& cluster, Engine engine,
                                   Formats formats)
    : model_(model),
      cluster_(cluster),
      engine_(std::move(engine)),
      formats_(formats),
      is_dense_(model.experts() == 0),
      embedding_(model::embedding_operations(model)),
      head_(model::head_operations(model)),
      precision_(default_precision(cluster.accelerator)),
      ideal_(cluster),
      for_dispatch_(cluster) {
  ideal_.accelerator.memory_bandwidth = Bandwidth(1e300);
  ideal_.accelerator.launch = {};
  for (cluster::Link& link : ideal_.links) link.latency = {};
  for (cluster::Link& link : for_dispatch_.links) {
    if (link.gpu_initiated || link.kind == cluster::LinkKind::Direct) link.gap = {};
  }
  for (auto layer = model.layers.begin(); layer != model.layers.end(); ++layer) {
    if (std::find(model.layers.begin(), layer, *layer) == layer)
      layers_.emplace_back(model::layer_operations(model, *layer), std::ranges::count(model.layers, *layer));
    for (const model::Block& block : *layer) {
      state_ += recurrent_state(block);
      if (!std::holds_alternative<model::LayerInput>(block)) ++split_blocks_;
    }
  }
}

template <typename Figure>
auto ReplicaEstimator::sum_layers(Figure figure) const {
  decltype(figure(Operation{})) sum{};
  for (const auto& [operations, layers] : layers_) {
    for (const Operation& operation : operations) sum += layers * figure(operation);
  }
  return sum;
}

double ReplicaEstimator::fullest_share(int pp) const {
  return static_cast<double>(ceil_div(model_.layer_count(), pp)) / model_.layer_count();
}

bool ReplicaEstimator::suits(int tp) const {
  const auto misfit = [&](const Operation& operation) {
    if (const auto* work = std::get_if<CoreAttention>(&operation.work))
      return !work->splits_queries && (work->heads % tp != 0 || (work->kv_heads % tp != 0 && tp % work->kv_heads != 0));
    const auto* scan = std::get_if<model::Scan>(&operation.work);
    return scan != nullptr && scan->heads % tp != 0;
  };
  return sum_layers([&](const Operation& operation) { return misfit(operation) ? 1 : 0; }) == 0;
}

NumberFormat ReplicaEstimator::format_of(const Operation& operation) const {
  const auto* work = std::get_if<model::Matmul>(&operation.work);
  if (work == nullptr || work->projections.empty()) return NumberFormat::Bf16;
  const bool is_feed_forward = operation.name == "up" || operation.name == "down";
  return (is_dense_ ? is_feed_forward : operation.routed()) ? formats_.experts : formats_.weights;
}

Bytes ReplicaEstimator::weights(const Operation& operation, Replica replica) const {
  const Bytes whole = static_cast<double>(model::parameters(operation)) * formats_.size_of(format_of(operation));
  if (const auto* work = std::get_if<model::Matmul>(&operation.work))
    return whole / (work->split == Split::None ? 1 : parts_of(operation, replica));
  const auto* table = std::get_if<model::Lookup>(&operation.work);
  if (table != nullptr && table->hashes > 0) return whole / replica.stage_gpus();
  return whole / (table != nullptr && table->split ? replica.tp : 1);
}

Bytes ReplicaEstimator::weights(Replica replica) const {
  const auto held = [&](const Operation& operation) {
    const auto* work = std::get_if<model::Matmul>(&operation.work);
    if (work != nullptr && work->tied) return Bytes(0);
    return weights(operation, replica) * experts_held(operation, replica);
  };
  Bytes first;
  Bytes last;
  for (const Operation& operation : embedding_) first += held(operation);
  for (const Operation& operation : head_) last += held(operation);
  return sum_layers(held) * fullest_share(replica.pp) + (replica.pp == 1 ? first + last : std::max(first, last));
}

Bytes ReplicaEstimator::cache(Replica replica, std::int64_t tokens) const {
  const double values = sum_layers([&](const Operation& operation) {
    const auto* work = std::get_if<CoreAttention>(&operation.work);
    return work == nullptr ? 0 : cached_values(*work, tokens) * cache_share(*work, replica.tp);
  });
  return (values * formats_.size_of(formats_.cache) + state_ / replica.tp) * fullest_share(replica.pp);
}

ReplicaEstimator::Load ReplicaEstimator::load_of(const Operation& operation, Replica replica, double tokens) const {
  if (!operation.routed()) return {tokens, 1};
  const auto top_k = static_cast<double>(operation.top_k);
  const double held = experts_held(operation, replica);
  const double all_tokens = tokens * replica.attention_ranks();
  const double mean = all_tokens * top_k / replica.ep;
  // The largest of `ep` loads, which vary by chance and by their experts' popularity.
  const double variance = mean + std::pow(engine_.load_spread * mean, 2) / held;
  const double rows =
      std::min(mean + std::sqrt(2 * std::log(replica.ep) * variance), all_tokens * std::min(top_k, held));
  const double popular = std::max(top_k, engine_.popular_experts * static_cast<double>(operation.experts));
  const double untouched = std::pow(1 - top_k / popular, std::max(1.0, all_tokens * rows / mean));
  return {rows, std::max(1.0, held * popular / static_cast<double>(operation.experts) * (1 - untouched))};
}

Seconds ReplicaEstimator::reading(Bytes traffic, double speed) const {
  const cluster::Accelerator& device = cluster_.accelerator;
  return traffic / (device.memory_bandwidth * std::min(1.0, device.memory_efficiency * speed));
}

Seconds ReplicaEstimator::kernel(Seconds arithmetic, Seconds traffic) const {
  return std::max(arithmetic, traffic) + engine_.unhidden * std::min(arithmetic, traffic);
}

Seconds ReplicaEstimator::gemm_time(const model::Matmul& work, const Operation& operation, Replica replica,
                                    double tokens) const {
  const auto [rows, touched] = load_of(operation, replica, tokens);
  const int parts = parts_of(operation, replica);
  const double in = static_cast<double>(work.in) / (work.split == Split::Input ? parts : 1);
  const double out = static_cast<double>(work.out) / (work.split == Split::Output ? parts : 1);
  const NumberFormat format = format_of(operation);
  const std::optional<Precision> narrow = narrow_arithmetic(format, formats_.is_mxfp4, cluster_.accelerator);
  double speed = engine_.gemm * (operation.routed() ? engine_.expert_gemm : 1);
  if (narrow == Precision::Nvfp4) speed *= engine_.fp4_gemm;
  if (!narrow && formats_.size_of(format) < kValue) speed *= engine_.widening_gemm;
  return kernel(ideal_.accelerator.gemm_time({rows / touched, out, in, touched}, narrow.value_or(precision_)) / speed,
                reading(touched * weights(operation, replica) + rows * (in + out) * kValue, engine_.weight_reads));
}

Seconds ReplicaEstimator::attention_time(const CoreAttention& work, int tp, const Step& step) const {
  const cluster::Accelerator& device = ideal_.accelerator;
  const double heads = static_cast<double>(work.heads) / tp;
  const auto width = static_cast<double>(work.key_dim + work.value_dim);
  Seconds sum;
  if (step.prompt_tokens > 0) {
    const double keys = mean_keys(work, step.prompt);
    if (keys > 0)
      sum += device.attention_time(Flops(2 * step.prompt_tokens * heads * keys * width), keys, width / 2, precision_);
    sum = sum / engine_.attention;
  }
  if (step.decoding == 0) return sum;
  // With one query, a latent vector is used as key and as value without being expanded.
  const double keys = mean_keys(work, step.output);
  const auto values = static_cast<double>(values_per_key(work));
  const cluster::GemmShape shape{heads, keys, is_latent(work) ? 2 * values : width, step.decoding};
  const bool in_fp8 = formats_.cache == NumberFormat::Fp8 && device.peak.contains(Precision::Fp8);
  const Bytes read = step.decoding * keys * values * cache_share(work, tp) * formats_.size_of(formats_.cache);
  return sum +
         kernel(shape.flops() / (device.peak.at(in_fp8 ? Precision::Fp8 : precision_) * device.attention.efficiency),
                reading(read, engine_.cache_reads));
}

Seconds ReplicaEstimator::time(const Operation& operation, Replica replica, const Step& step) const {
  const Seconds launch =
      cluster_.accelerator.launch * (operation.routed() ? engine_.routed_launches : engine_.launches);
  if (const auto* work = std::get_if<model::Matmul>(&operation.work))
    return launch + gemm_time(*work, operation, replica, step.tokens());
  // One kernel attends to the parts of a long cache, and a second joins them.
  if (const auto* work = std::get_if<CoreAttention>(&operation.work))
    return 2 * launch + attention_time(*work, replica.tp, step);
  double width = 0;
  double share = 1;
  if (const auto* work = std::get_if<model::MemoryBound>(&operation.work)) {
    width = static_cast<double>(work->read + work->written) / (work->split ? parts_of(operation, replica) : 1);
    share = engine_.unfused;
  } else if (const auto* scan = std::get_if<model::Scan>(&operation.work)) {
    width = static_cast<double>(scan->read + scan->written) / replica.tp;
  } else if (const auto* table = std::get_if<model::Lookup>(&operation.work)) {
    width = 2 * static_cast<double>(std::max<std::int64_t>(table->hashes, 1) * table->width);
  } else if (const auto* sampling = std::get_if<model::CrossEntropy>(&operation.work)) {
    width = static_cast<double>(sampling->vocabulary);
  }
  if (width == 0) return {};
  return share * (launch + reading(load_of(operation, replica, step.tokens()).rows * width * kValue));
}

Seconds ReplicaEstimator::compute_time(Replica replica, const Step& step) const {
  Seconds sum = sum_layers([&](const Operation& operation) { return time(operation, replica, step); });
  for (const Operation& operation : embedding_) sum += time(operation, replica, step);
  // Only each sequence's last token needs logits.
  const Step last{.decoding = step.decoding + std::ceil(step.prompt_tokens / step.prompt.length())};
  for (const Operation& operation : head_) sum += time(operation, replica, last);
  return sum + reading(2 * last.decoding * state_ / replica.tp, engine_.cache_reads);
}

Seconds ReplicaEstimator::all_reduce_time(Replica replica, double tokens) const {
  if (replica.tp == 1) return {};
  const Bytes sums = tokens * static_cast<double>(model_.hidden) * kValue;
  const cluster::Fabric fabric(cluster_, replica.gpus());
  const Seconds by_nccl = fabric.all_reduce({replica.tp}, sums);
  const cluster::Link* const link = fabric.outermost({replica.tp});
  if (link->kind != cluster::LinkKind::Mesh && replica.tp > cluster_.nvlink_span()) return split_blocks_ * by_nccl;
  const Seconds ring = cluster::Fabric(ideal_, replica.gpus()).all_reduce({replica.tp}, sums);
  return split_blocks_ * (engine_.all_reduce + ring / engine_.all_reduce_rate);
}

Seconds ReplicaEstimator::exchange_time(Replica replica, const Step& step) const {
  if (replica.attention_ranks() == 1) return {};
  const cluster::Fabric fabric(for_dispatch_, replica.gpus());
  const bool is_narrow = narrow_arithmetic(formats_.experts, formats_.is_mxfp4, cluster_.accelerator).has_value();
  return sum_layers([&](const Operation& operation) {
    const auto* work = std::get_if<model::Exchange>(&operation.work);
    if (work == nullptr) return Seconds(0);
    // The kernels for decoding have no time to look for copies of a token.
    const cluster::Routes routes{.copies = step.prompt_tokens > 0 ? static_cast<int>(operation.top_k) : 1,
                                 .groups = static_cast<int>(work->groups.count),
                                 .chosen_groups = static_cast<int>(work->groups.chosen)};
    const Bytes value = is_narrow && operation.name == "dispatch" ? Bytes(1) : kValue;
    return fabric.all_to_all({replica.ep}, step.tokens() * static_cast<double>(operation.top_k * work->width) * value,
                             routes);
  });
}

Seconds ReplicaEstimator::time(Replica replica, const Step& step) const {
  const Seconds exchange = exchange_time(replica, step);
  Seconds sum = compute_time(replica, step) + exchange + all_reduce_time(replica, step.tokens());
  // Across nodes, one half of the batch may compute while the other travels.
  if (replica.attention_ranks() > std::max(cluster_.nvlink_span(), cluster_.gpus_per_node) && step.tokens() >= 2) {
    const Step half{step.decoding / 2, step.output, step.prompt_tokens / 2, step.prompt};
    sum = std::min(sum, 2 * kernel(compute_time(replica, half), exchange_time(replica, half)));
  }
  const cluster::Fabric fabric(cluster_, replica.gpus());
  const Bytes hidden = step.tokens() * static_cast<double>(model_.message_width()) * kValue / replica.tp;
  for (int stage = 1; stage < replica.pp; ++stage)
    sum += fabric.send((stage - 1) * replica.stage_gpus(), stage * replica.stage_gpus(), hidden);
  if (step.prompt_tokens > 0) sum = std::max(sum, sum_layers([&](const Operation&) { return engine_.issue; }));
  return sum + engine_.step + step.decoding * engine_.sequence;
}

}  // namespace caravan::serving
