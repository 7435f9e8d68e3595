#include "runtime/probe/probe.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <numeric>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/math.h"
#include "base/text.h"
#include "cluster/cluster_file.h"
#include "cluster/fit.h"
#include "runtime/comm/exchange.h"
#include "runtime/comm/waiting.h"
#include "runtime/kernels/adamw.h"
#include "runtime/kernels/attention.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/linear.h"
#include "runtime/probe/timing.h"

namespace caravan::probe {
namespace {

namespace fs = std::filesystem;
using Index = std::int64_t;
constexpr kernels::Path kPath = kernels::Path::Tuned;

at::Tensor filled(at::IntArrayRef shape) { return at::empty(shape).fill_(0.01); }

/// Times the three GEMMs of a linear layer. Its weights come from memory, as they do in a model.
cluster::GemmSample time_linear(const comm::Group& world, Index rows, Index in, Index out) {
  const Index copies = std::clamp<Index>((Index{1} << 22) / (in * out), 1, 256);
  const at::Tensor weights = filled({copies, out, in});
  const at::Tensor gradients = filled({copies, out, in});
  const at::Tensor x = filled({rows, in});
  const at::Tensor dy = filled({rows, out});
  Index next = 0;
  const Seconds time = time_local(world, [&] {
    kernels::matmul(kPath, x, weights[next++ % copies].t());
    kernels::matmul(kPath, dy, weights[next++ % copies]);
    kernels::add_matmul(kPath, gradients[next++ % copies], dy.t(), x);
  });
  return {{static_cast<double>(rows), static_cast<double>(out), static_cast<double>(in)}, time / 3};
}

void measure_gemm(const comm::Group& world, cluster::Accelerator& cpu) {
  constexpr Index kShapes[][3] = {{16, 512, 512},  {64, 512, 256},   {64, 128, 128},   {256, 512, 256},
                                  {256, 128, 512}, {1024, 64, 128},  {1024, 128, 256}, {512, 512, 1024},
                                  {1024, 512, 64}, {2048, 256, 256}, {768, 1024, 1024}};
  std::vector<cluster::GemmSample> samples;
  // A shared machine's speed changes from second to second, so each shape is timed at several moments.
  constexpr int kRounds = 3;
  FlopRate best;
  for (int round = 0; round < kRounds; ++round) {
    for (const auto& [rows, in, out] : kShapes) {
      samples.push_back(time_linear(world, rows, in, out));
      best = std::max(best, samples.back().shape.flops() / samples.back().time);
    }
  }
  const cluster::GemmFit fit = cluster::fit_gemm_curve(samples, cpu.launch);
  // A CPU has no published peak that means much, so MFU is counted against the best that its GEMMs reach.
  const FlopRate peak = std::max(best, fit.limit);
  cpu.peak[cluster::Precision::Fp32] = peak;
  cpu.gemm = {.efficiency = fit.limit / peak, .edge = fit.edge, .depth = fit.depth};
}

/// Seconds per FLOP of the forward and backward pass, counted as the planner counts them.
double attention_cost(const comm::Group& world, Index seq) {
  constexpr Index kTokens = 1024;
  constexpr Index kHeads = 4;
  constexpr Index kWidth = 64;
  const auto heads = [] { return filled({kTokens, kHeads, kWidth}); };
  const kernels::Qkv inputs{heads(), heads(), heads()};
  const Seconds time = time_local(world, [&] { kernels::attention(kPath, inputs, {seq}).backward(inputs.q); });
  return time.value() / (3.5 * static_cast<double>(2 * seq * kTokens * kHeads * kWidth));
}

void measure_attention(const comm::Group& world, cluster::Accelerator& cpu) {
  // cost = limit x (1 + half_length / seq), through two points.
  constexpr Index kShort = 128;
  constexpr Index kLong = 1024;
  const double at_short = attention_cost(world, kShort);
  const double at_long = attention_cost(world, kLong);
  const double slope = std::clamp((at_short - at_long) / (1.0 / kShort - 1.0 / kLong), 0.0, at_long * kLong / 2);
  const double limit = at_long - slope / kLong;
  cpu.attention.half_length = slope / limit;
  cpu.attention.efficiency = std::clamp(1 / limit / cpu.peak.at(cluster::Precision::Fp32).value(), 1e-3, 1.0);
}

Bandwidth measure_memory(const comm::Group& world) {
  // The optimizer's kernel, which reads and writes four arrays, too large together for a rank's share of the cache.
  const at::Tensor arrays = filled({4, (Index{1} << 22) + 1040});
  const Seconds time = time_local(world, [&] {
    kernels::adamw(kPath, {}, arrays.new_ones({}), {arrays[0], arrays[1], arrays[2], arrays[3]});
  });
  return Bytes(2 * static_cast<double>(arrays.nbytes())) / time;
}

/// How much computing is lost to one `exchange` that runs beside it. All ranks make the same number of them.
Seconds computing_lost(const comm::Group& world, const std::function<void()>& exchange, int count) {
  const at::Tensor square = at::empty({192, 192}).fill_(0.01);
  const auto compute = [&] { kernels::matmul(kernels::Path::Tuned, square, square); };
  constexpr int kCalibrations = 300;
  const Stopwatch alone;
  for (int i = 0; i < kCalibrations; ++i) compute();
  const Seconds each = alone.elapsed() / kCalibrations;
  world.barrier();
  const std::atomic<bool> never = false;
  const Stopwatch stopwatch;
  auto background = std::async(std::launch::async, [&] {
    comm::work_in_background(&never);
    for (int i = 0; i < count; ++i) exchange();
  });
  int done = 0;
  for (; background.wait_for(std::chrono::seconds(0)) != std::future_status::ready; ++done) compute();
  background.get();
  const std::vector<Seconds> lost = world.all_gather_value((stopwatch.elapsed() - done * each) / count);
  return std::accumulate(lost.begin(), lost.end(), Seconds()) / world.size();
}

/// Times an all-to-all in groups of `size` ranks, `stride` apart, with tiny messages and with large ones.
cluster::Link measure_link(comm::Transport& transport, int size, int stride, cluster::Link link) {
  const comm::Group world = comm::Group::world(transport);
  const int rank = transport.rank().value();
  std::vector<Rank> members(size);
  for (int i = 0; i < size; ++i) members[i] = Rank(rank + (i - rank / stride % size) * stride);
  const comm::Group group(transport, members);

  const auto exchange_of = [&](std::int64_t bytes_each) -> std::function<void()> {
    std::vector<std::int64_t> counts(size, bytes_each);
    counts[group.index()] = 0;
    return [&group, counts, out = std::vector<char>(bytes_each * size, 1),
            in = std::vector<char>(bytes_each * size)]() mutable {
      exchange_directly(group, comm::Parts::of_rows(out.data(), counts, in.data(), counts, 1));
    };
  };
  link.latency = time_collective(world, exchange_of(64)) * 2 / size;
  link.gap = link.latency / 2;
  // Messages grow until they take long enough to tell, which keeps the probe short on a slow network.
  constexpr std::int64_t kMostBytes = 8 << 20;
  for (std::int64_t each = 16 << 10;; each *= 4) {
    const std::function<void()> exchange = exchange_of(each);
    const Seconds time = time_collective(world, exchange);
    link.bandwidth = Bytes(static_cast<double>(each * (size - 1))) / std::max(time - link.gap * size, time / 2);
    if (4 * each * (size - 1) <= kMostBytes && time <= Seconds(0.05)) continue;
    const int count = static_cast<int>(std::clamp(Seconds(0.1) / time, 2.0, 200.0));
    link.busy = std::clamp(computing_lost(world, exchange, count) / time, 0.0, 1.0);
    return link;
  }
}

/// Empty if the user has no place for a cache.
fs::path cache_file(const Hosts& hosts, int threads) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return {};
  std::error_code ignored;
  const auto built = fs::last_write_time("/proc/self/exe", ignored).time_since_epoch().count();
  const std::string key = fmt::format("{} {} {} {} {} {}", join(hosts.names()), threads, cpu_name(), share_of_cores(1),
                                      to_string(machine_memory()), built);
  return folder / fmt::format("probe-{:016x}.toml", mix(0, key));
}

/// Empty if there is none that is recent and sound.
std::string cached_text(const fs::path& file) {
  try {
    if (fs::file_time_type::clock::now() - fs::last_write_time(file) > std::chrono::weeks(1)) return "";
    return to_toml(cluster::load_cluster(file));
  } catch (const std::runtime_error&) {
    return "";
  }
}

/// A cache that cannot be written only costs the next run a few seconds.
bool try_to_cache(const fs::path& file, const std::string& text) {
  try {
    fs::create_directories(file.parent_path());
    write_text(file, text);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

cluster::Accelerator measure_cpu(const comm::Group& world, const Hosts& hosts, int threads) {
  cluster::Accelerator cpu{.name = cpu_name() + ", " + counted(threads, "thread"), .kind = cluster::DeviceKind::Cpu};
  cpu.memory = std::ranges::min(world.all_gather_value(machine_memory() / hosts.ranks_here()));
  cpu.memory_efficiency = 1;
  cpu.backed = true;

  const at::Tensor tiny = filled({4, 16});
  cpu.launch = time_local(world, [&] { tiny.mul(tiny).sum(1); });
  measure_gemm(world, cpu);
  measure_attention(world, cpu);
  cpu.memory_bandwidth = measure_memory(world);
  kernels::release_all_idle_buffers();
  cpu.runtime_overhead = resident_memory();
  return cpu;
}

std::vector<cluster::Link> measure_links(comm::Transport& transport, int ranks_per_node) {
  const int nodes = transport.size() / ranks_per_node;
  std::vector<cluster::Link> links;
  if (ranks_per_node > 1) {
    links.push_back(
        measure_link(transport, ranks_per_node, 1, {"shared-memory", cluster::LinkKind::Direct, ranks_per_node}));
  }
  if (nodes > 1)
    links.push_back(measure_link(transport, nodes, ranks_per_node, {"network", cluster::LinkKind::Network}));
  return links;
}

Hosts::Hosts(const comm::Group& world)
    : names_(world.all_gather_text(host_name())),
      ranks_here_(static_cast<int>(std::ranges::count(world.all_gather_text(machine_id()), machine_id()))) {}

int Hosts::ranks_per_node() const {
  const auto each = static_cast<std::size_t>(std::ranges::count(names_, names_.front()));
  for (std::size_t rank = 1; rank < names_.size(); ++rank) {
    if ((names_[rank] != names_[rank - 1]) != (rank % each == 0)) return 1;
  }
  return names_.size() % each == 0 ? static_cast<int>(each) : 1;
}

Probed probe(comm::Transport& transport, int threads, bool refresh) {
  const comm::Group world = comm::Group::world(transport);
  const Hosts hosts(world);
  const bool leads = world.index() == 0;
  const fs::path file = cache_file(hosts, threads);
  std::string text = world.all_gather_text(leads && !refresh ? cached_text(file) : "").front();
  const bool from_cache = !text.empty();
  if (!from_cache) {
    const cluster::Cluster measured{.name = host_name(),
                                    .accelerator = measure_cpu(world, hosts, threads),
                                    .gpus_per_node = hosts.ranks_per_node(),
                                    .gpus = world.size(),
                                    .links = measure_links(transport, hosts.ranks_per_node())};
    text = world.all_gather_text(leads ? to_toml(measured) : "").front();
    if (leads) try_to_cache(file, text);
  }
  // Reading one text on every rank makes sure that they all choose the same plan.
  return {cluster::parse_cluster(text, "the probe's result"), from_cache};
}

void remember(comm::Transport& transport, int threads, const cluster::Cluster& cluster) {
  const Hosts hosts(comm::Group::world(transport));
  if (transport.rank() == Rank(0)) try_to_cache(cache_file(hosts, threads), to_toml(cluster));
}

}  // namespace caravan::probe
