#include <ATen/ops/empty.h>

#include <algorithm>
#include <future>
#include <numeric>

#include "runtime/comm/direct.h"
#include "runtime/comm/patience.h"
#include "runtime/kernels/linear.h"
#include "runtime/probe/probe.h"
#include "runtime/probe/timing.h"

namespace caravan::probe {
namespace {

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
  const std::vector<Seconds> lost = world.collect((stopwatch.elapsed() - done * each) / count);
  return std::accumulate(lost.begin(), lost.end(), Seconds()) / world.size();
}

/// Times an all-to-all in groups of `size` ranks, `stride` apart, with tiny messages and with large ones.
cluster::Link measure(comm::Transport& transport, int size, int stride, cluster::Link link) {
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

}  // namespace

std::vector<cluster::Link> measure_links(comm::Transport& transport, int ranks_per_node) {
  const int nodes = transport.size() / ranks_per_node;
  std::vector<cluster::Link> links;
  if (ranks_per_node > 1) {
    links.push_back(
        measure(transport, ranks_per_node, 1, {"shared-memory", cluster::LinkKind::Direct, ranks_per_node}));
  }
  if (nodes > 1) links.push_back(measure(transport, nodes, ranks_per_node, {"network", cluster::LinkKind::Network}));
  return links;
}

}  // namespace caravan::probe
