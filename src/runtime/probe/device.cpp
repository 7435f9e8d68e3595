#include "runtime/probe/device.h"

#include <algorithm>

#include "base/math.h"
#include "cluster/cluster_file.h"
#include "cluster/fit.h"
#include "runtime/kernels/adamw.h"
#include "runtime/kernels/attention.h"
#include "runtime/probe/probe.h"
#include "runtime/probe/timing.h"

namespace caravan::probe {
namespace {

using Index = std::int64_t;
constexpr kernels::Path kPath = kernels::Path::Fused;

class Bench {
 public:
  explicit Bench(train::Backend& backend)
      : world_(comm::Group::world(backend.transport())), device_(backend.device()) {}

  at::Tensor filled(at::IntArrayRef shape) const { return random_values(shape, device_); }
  at::Tensor operand(at::IntArrayRef shape, at::ScalarType type) const { return random_operand(shape, device_, type); }

  /// Reading a value waits for the device, so it is done once for several calls.
  Seconds time(const std::function<void()>& work) const {
    constexpr int kCalls = 8;
    const auto several = [&] {
      for (int i = 0; i < kCalls; ++i) work();
      filled({}).item();
    };
    return time_collective(world_, several) / kCalls;
  }

 private:
  comm::Group world_;
  at::Device device_;
};

void measure_kernels(const Bench& bench, Index largest, cluster::Precision precision, cluster::Accelerator& device) {
  const at::ScalarType type = precision == cluster::Precision::Bf16 ? at::kBFloat16 : at::kFloat;
  const at::Tensor tiny = bench.filled({16});
  device.launch = bench.time([&] { tiny.mul(tiny); });

  std::vector<cluster::GemmSample> samples;
  FlopRate peak = device.peak[precision];
  constexpr Index kDivisors[][3] = {{1, 1, 1}, {2, 2, 2}, {4, 4, 4}, {16, 2, 2}, {1, 2, 16}, {16, 8, 8}};
  for (const auto& [m, n, k] : kDivisors) {
    const at::Tensor a = bench.operand({largest / m, largest / k}, type);
    const at::Tensor b = bench.operand({largest / k, largest / n}, type);
    const auto side = [](Index length) { return static_cast<double>(length); };
    samples.push_back({{side(a.size(0)), side(b.size(1)), side(a.size(1))}, bench.time([&] { a.mm(b); })});
    peak = std::max(peak, samples.back().shape.flops() / samples.back().time);
  }
  const cluster::GemmFit fit = cluster::fit_gemm_curve(samples, device.launch);
  device.peak[precision] = peak = std::max(peak, fit.limit);
  device.gemm = {.efficiency = std::max(fit.limit / peak, 1e-3),
                 .edge = fit.edge,
                 .depth = fit.depth,
                 .sustained = device.gemm.sustained};

  // The heads of most models, and enough of them to fill a GPU.
  const Index seq = largest;
  const at::Tensor heads = bench.operand({largest, largest / 128, 128}, type);
  const Seconds attention = bench.time([&] {
    kernels::attention(kPath, {heads, heads, heads}, {seq}).backward(heads);
  });
  const Flops flops(3.5 * static_cast<double>(2 * seq * heads.numel()));
  device.attention.efficiency = std::clamp(flops / attention / peak, 1e-3, 1.0);

  const at::Tensor arrays = bench.filled({4, largest * largest});
  const at::Tensor one = arrays.new_ones({});
  device.memory_efficiency = 1;
  device.memory_bandwidth = Bytes(2 * static_cast<double>(arrays.nbytes())) / bench.time([&] {
    kernels::adamw(kPath, {}, one, {arrays[0], arrays[1], arrays[2], arrays[3]});
  });
}

/// From a ring's all-gather among each `span` consecutive ranks.
cluster::Link measure_link(train::Backend& backend, const Bench& bench, int span, Index values) {
  std::vector<Rank> members;
  for (int i = 0; i < span; ++i) members.emplace_back(backend.transport().rank().value() / span * span + i);
  const std::shared_ptr<train::ProcessGroup> process_group = backend.process_group(members, train::kPassCommunicator);
  const auto hop = [&](Index each) {
    const at::Tensor data = bench.filled({span * each});
    return bench.time([&] { process_group->all_gather(data); }) / (span - 1);
  };
  // Aligned, as the shards of a bucket are.
  constexpr Index kLeast = 64;
  const Index each = round_up(values / span + 1, kLeast);
  return {.bandwidth = Bytes(4 * static_cast<double>(each)) / hop(each), .latency = hop(kLeast)};
}

}  // namespace

cluster::Cluster probe_device(train::Backend& backend, cluster::Accelerator known, cluster::Precision precision) {
  const Index largest = largest_side(backend);
  const comm::Group world = comm::Group::world(backend.transport());
  const Hosts hosts(world);
  const Bench bench(backend);
  known.memory = std::ranges::min(world.all_gather_value(known.memory));
  known.backed = true;
  measure_kernels(bench, largest, precision, known);
  cluster::Cluster cluster{hosts.names().front(), std::move(known), hosts.ranks_per_node(), world.size()};
  if (cluster.gpus_per_node > 1) {
    cluster::Link& link =
        cluster.links.emplace_back(measure_link(backend, bench, cluster.gpus_per_node, largest * largest / 2));
    link.name = "node";
    if (cluster.gpus > cluster.gpus_per_node) link.span = cluster.gpus_per_node;
  }
  if (cluster.gpus > cluster.gpus_per_node) {
    cluster::Link& link = cluster.links.emplace_back(measure_link(backend, bench, cluster.gpus, largest * largest / 2));
    link.name = "network";
    link.kind = cluster::LinkKind::Network;
    link.bandwidth = link.bandwidth / cluster.gpus_per_node;  // a ring leaves each node once, over all its ports
  }
  return cluster::parse_cluster(world.all_gather_text(to_toml(cluster)).front(), "the probe's result");
}

}  // namespace caravan::probe
