#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "estimate/all_to_all.h"
#include "runtime/bench/commands.h"
#include "runtime/bench/measure.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/run/launch.h"

namespace caravan::bench {
namespace {

/// One rank's buffers. Each byte follows from its block and its place, so the receiver can check it.
class Buffers {
 public:
  Buffers(const comm::Group& world, std::size_t size, bool uneven) : own_(world.index()) {
    const auto length = [&](int from, int to) {
      return static_cast<std::int64_t>(uneven ? mix(mix(size, from), to) % (2 * size + 1) : size);
    };
    std::vector<std::int64_t> sent;
    std::vector<std::int64_t> received;
    for (int peer = 0; peer < world.size(); ++peer) {
      sent.push_back(length(own_, peer));
      received.push_back(length(peer, own_));
    }
    input_.resize(std::reduce(sent.begin(), sent.end()));
    output_.resize(std::reduce(received.begin(), received.end()));
    auto next = input_.begin();
    for (int peer = 0; peer < world.size(); ++peer) {
      for (std::int64_t i = 0; i < sent[peer]; ++i) *next++ = pattern(own_, peer, i);
    }
    parts_ = uneven ? comm::Parts::of_rows(input_.data(), sent, output_.data(), received, 1)
                    : comm::Parts::of_equal_blocks(input_.data(), output_.data(), world.size(), size);
  }

  const comm::Parts& parts() const { return parts_; }

  void check_and_clear() {
    for (int peer = 0; peer < std::ssize(parts_.in); ++peer) {
      for (std::size_t i = 0; i < parts_.in[peer].size(); ++i) {
        if (parts_.in[peer][i] != pattern(peer, own_, i)) throw RunError("byte {} from rank {} arrived wrong", i, peer);
      }
    }
    std::ranges::fill(output_, std::byte{0});
  }

 private:
  static std::byte pattern(int from, int to, std::size_t place) {
    return static_cast<std::byte>((place + (place >> 16U) + 31 * std::size_t(from) + 17 * std::size_t(to)) % 251 + 1);
  }

  int own_;
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  comm::Parts parts_;
};

AllToAllRow measure(const comm::Group& world, const alltoall::Topology& topology, const comm::Vendor& vendor,
                    const AllToAllRequest& request, Bytes block) {
  Buffers buffers(world, static_cast<std::size_t>(block.value()), request.uneven);
  AllToAllRow result{block, bus_bytes(block * world.size(), world.size())};
  comm::AllToAll all_to_all(world, topology, {request.algorithm.fixed, Seconds(0.5)});
  const auto ours = [&] { result.algorithm = all_to_all.exchange(buffers.parts(), vendor); };
  do ours();
  while (!all_to_all.settled());
  buffers.check_and_clear();

  // Calls follow each other as in nccl-tests, and the two take turns, so that both meet the same noise.
  constexpr Seconds kBatch{0.05};
  const int calls = static_cast<int>(std::clamp(kBatch / time_together(world, ours), 1.0, 1000.0));
  const auto time_batch = [&](const auto& call) {
    return time_together(world,
                         [&] {
                           for (int i = 0; i < calls; ++i) call();
                         }) /
           calls;
  };
  std::vector<Seconds> our_times;
  std::vector<Seconds> vendor_times;
  for (int repeat = 0; repeat < request.repeats; ++repeat) {
    if (vendor) vendor_times.push_back(time_batch([&] { vendor(buffers.parts()); }));
    if (vendor && repeat + 1 == request.repeats) buffers.check_and_clear();
    our_times.push_back(time_batch(ours));
  }
  buffers.check_and_clear();
  result.time = median(our_times);
  if (vendor) result.vendor_time = median(vendor_times);
  return result;
}

AllToAllResult measure_sizes(comm::Transport& transport, const AllToAllRequest& request,
                             const std::optional<cluster::Cluster>& cluster) {
  const comm::Group world = comm::Group::world(transport);
  require_memory(world, 2 * std::ranges::max(request.sizes) * world.size());
  const alltoall::Topology topology = comm::discover_topology(world, cluster ? &*cluster : nullptr);
  const comm::Vendor vendor = transport.vendor(world.members());
  AllToAllResult result{{world.size(), alltoall::count_nodes(topology)}};
  for (const Bytes block : request.sizes) result.sizes.push_back(measure(world, topology, vendor, request, block));
  if (cluster && world.index() == 0) {
    const estimate::AllToAllEstimator estimator(*cluster, world.size(), {world.size(), 1});
    for (AllToAllRow& row : result.sizes) row.predicted_time = estimator.all_to_all(row.algorithm, row.block);
  }
  return result;
}

}  // namespace

ExitCode run_alltoall(const AllToAllRequest& request) {
  // The flag's own range is that of a prediction.
  if (request.ranks > run::kMaxLocalRanks) {
    throw InputError("--ranks is {}, but must be from 1 to {} without --predict", request.ranks.value_or(0),
                     with_commas(run::kMaxLocalRanks));
  }
  return run::launch(request, 2, [&](int ranks) -> run::RankBody {
    check_sizes(request, ranks);
    return [&request, cluster = load_cluster(request, ranks)](comm::Transport& transport, int /*threads*/) {
      const AllToAllResult result = measure_sizes(transport, request, cluster);
      if (transport.rank() == Rank(0)) present(result, request.output);
      return ExitCode::Done;
    };
  });
}

}  // namespace caravan::bench
