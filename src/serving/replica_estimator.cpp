#include "serving/replica_estimator.h"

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

/// Four-bit values come with scales: 8 bits for 32 values in MXFP4, and about 32 for 128 in GPTQ and AWQ.
Bytes size_of(NumberFormat format) {
  if (format == NumberFormat::Fp4 || format == NumberFormat::Int4) return Bytes(4.25 / 8);
  return format == NumberFormat::Fp8 || format == NumberFormat::Int8 ? Bytes(1) : kValue;
}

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

/// The expected number, if each token chooses its experts evenly and independently of the others.
double experts_touched(const Operation& operation, double tokens) {
  if (!operation.routed()) return 1;
  const auto experts = static_cast<double>(operation.experts);
  return experts * (1 - std::pow(1 - static_cast<double>(operation.top_k) / experts, tokens));
}

}  // namespace

ReplicaEstimator::ReplicaEstimator(const model::Model& model, const cluster::Cluster& cluster, Formats formats)
    : model_(model),
      cluster_(cluster),
      formats_(formats),
      inventory_({.model = model, .job = {.seq = 1}}),
      precision_(default_precision(cluster.accelerator)),
      arithmetic_(cluster.accelerator) {
  arithmetic_.memory_bandwidth = Bandwidth(1e300);
  for (const model::Layer& layer : model.layers) {
    for (const model::Block& block : layer) state_ += recurrent_state(block);
  }
}

template <typename Figure>
auto ReplicaEstimator::sum_layers(Figure figure) const {
  decltype(figure(Operation{})) sum{};
  for (std::size_t kind = 0; kind < inventory_.kinds.size(); ++kind) {
    const int layers = inventory_.count(kind, {0, model_.layer_count()});
    for (const Operation& operation : inventory_.kinds[kind]) sum += layers * figure(operation);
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

Bytes ReplicaEstimator::weights(const Operation& operation, int tp) const {
  const auto count = static_cast<double>(model::parameters(operation));
  if (const auto* work = std::get_if<model::Matmul>(&operation.work))
    return count * (work->projections.empty() ? kValue : size_of(formats_.weights)) /
           (work->split == Split::None ? 1 : tp);
  const auto* table = std::get_if<model::Lookup>(&operation.work);
  return count * kValue / (table != nullptr && table->split ? tp : 1);
}

Bytes ReplicaEstimator::weights(Replica replica) const {
  const auto held = [&](const Operation& operation) {
    const auto* work = std::get_if<model::Matmul>(&operation.work);
    if (work != nullptr && work->tied) return Bytes(0);
    return weights(operation, replica.tp) * std::max(1.0, static_cast<double>(operation.experts));
  };
  Bytes first;
  Bytes last;
  for (const Operation& operation : inventory_.embedding) first += held(operation);
  for (const Operation& operation : inventory_.head) last += held(operation);
  return sum_layers(held) * fullest_share(replica.pp) + (replica.pp == 1 ? first + last : std::max(first, last));
}

Bytes ReplicaEstimator::cache(Replica replica, std::int64_t tokens) const {
  const double values = sum_layers([&](const Operation& operation) {
    const auto* work = std::get_if<CoreAttention>(&operation.work);
    return work == nullptr ? 0 : cached_values(*work, tokens) * cache_share(*work, replica.tp);
  });
  return (values * size_of(formats_.cache) + state_ / replica.tp) * fullest_share(replica.pp);
}

Seconds ReplicaEstimator::gemm_time(const model::Matmul& work, const Operation& operation, const Pass& pass) const {
  const int tp = pass.replica.tp;
  const double touched = experts_touched(operation, pass.tokens());
  const double rows = pass.tokens() * static_cast<double>(operation.top_k);
  const double in = static_cast<double>(work.in) / (work.split == Split::Input ? tp : 1);
  const double out = static_cast<double>(work.out) / (work.split == Split::Output ? tp : 1);
  // Other formats are widened to 16 bits as they are read.
  const bool fp8 =
      formats_.weights == NumberFormat::Fp8 && !work.projections.empty() && arithmetic_.peak.contains(Precision::Fp8);
  const Seconds product =
      std::max(arithmetic_.gemm_time({rows / touched, out, in, touched}, fp8 ? Precision::Fp8 : precision_),
               cluster_.accelerator.memory_time(touched * weights(operation, tp) + rows * (in + out) * kValue));
  if (work.split != Split::Input) return product;
  const Bytes partial_sums = pass.tokens() * static_cast<double>(work.out) * kValue;
  return product + cluster::Fabric(cluster_, pass.replica.gpus()).all_reduce({tp}, partial_sums);
}

Seconds ReplicaEstimator::attention_time(const CoreAttention& work, const Operation& operation,
                                         const Pass& pass) const {
  const cluster::Accelerator& device = cluster_.accelerator;
  const int tp = pass.replica.tp;
  const double keys =
      (keys_met(work, pass.end) - keys_met(work, pass.past)) / static_cast<double>(pass.end - pass.past);
  const auto width = static_cast<double>(work.key_dim + work.value_dim);
  if (pass.past == 0) {
    const Flops flops = pass.tokens() / tp * model::forward_flops(operation, pass.end, model::Masking::Causal);
    return device.attention_time(flops, keys, width / 2, precision_);
  }
  // With one query, a latent vector is used as key and as value without being expanded.
  const auto values = static_cast<double>(values_per_key(work));
  const cluster::GemmShape shape{static_cast<double>(work.heads) / tp, keys, is_latent(work) ? 2 * values : width,
                                 pass.sequences};
  const Bytes read = pass.sequences * keys * values * cache_share(work, tp) * size_of(formats_.cache);
  return std::max(device.memory_time(read), shape.flops() / (device.peak.at(precision_) * device.attention.efficiency));
}

Seconds ReplicaEstimator::time(const Operation& operation, const Pass& pass) const {
  if (const auto* work = std::get_if<model::Matmul>(&operation.work)) return gemm_time(*work, operation, pass);
  if (const auto* work = std::get_if<CoreAttention>(&operation.work)) return attention_time(*work, operation, pass);
  double width = 0;
  if (const auto* work = std::get_if<model::MemoryBound>(&operation.work)) {
    width = static_cast<double>(work->read + work->written) / (work->split ? pass.replica.tp : 1);
  } else if (const auto* scan = std::get_if<model::Scan>(&operation.work)) {
    width = static_cast<double>(scan->read + scan->written) / pass.replica.tp;
  } else if (const auto* table = std::get_if<model::Lookup>(&operation.work)) {
    width = 2 * static_cast<double>(std::max<std::int64_t>(table->hashes, 1) * table->width);
  } else if (const auto* sampling = std::get_if<model::CrossEntropy>(&operation.work)) {
    width = static_cast<double>(sampling->vocabulary);
  }
  if (width == 0) return {};
  return cluster_.accelerator.memory_time(pass.tokens() * static_cast<double>(operation.top_k) * width * kValue);
}

Seconds ReplicaEstimator::time(const Pass& pass) const {
  const auto [tp, pp] = pass.replica;
  Seconds sum = sum_layers([&](const Operation& operation) { return time(operation, pass); });
  for (const Operation& operation : inventory_.embedding) sum += time(operation, pass);
  // Only each sequence's last token needs logits.
  for (const Operation& operation : inventory_.head) sum += time(operation, {pass.replica, pass.sequences});
  if (state_ > Bytes(0)) sum += cluster_.accelerator.memory_time(2 * pass.sequences * state_ / tp);
  const cluster::Fabric fabric(cluster_, pass.replica.gpus());
  const Bytes hidden = pass.tokens() * static_cast<double>(model_.message_width()) * kValue / tp;
  for (int stage = 1; stage < pp; ++stage) sum += fabric.send((stage - 1) * tp, stage * tp, hidden);
  return sum;
}

Seconds ReplicaEstimator::prefill(Replica replica, std::int64_t prompt) const {
  return time({.replica = replica, .fresh = prompt, .end = prompt});
}

Seconds ReplicaEstimator::decode(Replica replica, int batch, std::int64_t prompt, std::int64_t context) const {
  return time({.replica = replica, .sequences = static_cast<double>(batch), .past = prompt, .end = context});
}

}  // namespace caravan::serving
