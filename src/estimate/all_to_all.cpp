#include "estimate/all_to_all.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "alltoall/dispatch.h"
#include "alltoall/hop_plan.h"
#include "base/math.h"

namespace caravan::estimate {
namespace {

using alltoall::Algorithm;

/// A message, without the names of its blocks.
struct Outline {
  int from = 0;
  int to = 0;
  /// How many sources have blocks in it for 1, 2, ... destinations.
  std::map<int, int> sources;
};
using Hops = std::vector<std::vector<Outline>>;

/// What the first node sends, which stands for all of them.
Hops outline(const alltoall::HopPlan& plan) {
  Hops hops(plan.hops());
  for (const int member : plan.members_of(0)) {
    const alltoall::SendRecvPlan send_recv = send_recv_plan_of(plan, member);
    for (int hop = 0; hop < plan.hops(); ++hop) {
      for (const alltoall::SendRecvPlan::Message& message : send_recv.hops[hop].sends) {
        std::map<int, int> destinations;
        for (const int block : message.blocks) ++destinations[send_recv.blocks[block].source];
        Outline& outline = hops[hop].emplace_back(Outline{member, message.peer});
        for (const auto& [source, count] : destinations) ++outline.sources[count];
      }
    }
  }
  return hops;
}

/// A search estimates the same few groups thousands of times.
const Hops& cached_outline(Algorithm algorithm, const alltoall::Topology& topology) {
  thread_local std::map<std::pair<Algorithm, alltoall::Topology>, Hops> known;
  auto found = known.find({algorithm, topology});
  if (found == known.end()) found = known.emplace(std::pair{algorithm, topology}, outline({algorithm, topology})).first;
  return found->second;
}

}  // namespace

AllToAllEstimator::AllToAllEstimator(const cluster::Cluster& cluster, int gpus, cluster::GroupShape group)
    : fabric_(cluster, gpus), group_(group) {
  for (int gpu = 0; gpu < group.size * group.stride; gpu += group.stride) {
    topology_.push_back(alltoall::location_in(cluster, gpu / cluster.gpus_per_node, gpu % cluster.gpus_per_node));
  }
}

std::vector<Seconds> AllToAllEstimator::hop_times(Algorithm algorithm, const Load& load) const {
  std::map<int, int> on_rail;
  for (const alltoall::RankLocation& location : topology_) on_rail[location.rail] += location.node == 0 ? 1 : 0;
  std::vector<Seconds> times;
  for (const std::vector<Outline>& messages : cached_outline(algorithm, topology_)) {
    // A member issues its messages one after another. Their bytes queue at its own port, or at the NIC that it shares.
    std::map<int, Seconds> issuing;
    std::map<std::pair<const cluster::Link*, int>, Seconds> queues;
    Seconds flight;
    for (const Outline& message : messages) {
      Bytes size;
      for (const auto& [destinations, sources] : message.sources) size += sources * load(destinations);
      const auto links = fabric_.route(message.from * group_.stride, message.to * group_.stride);
      for (const cluster::Link* link : links) {
        const int rail = topology_[message.from].rail;
        const Seconds alone = size / (link->bandwidth * link->efficiency);
        if (link->kind == cluster::LinkKind::Network) {
          queues[{link, rail}] += alone / on_rail[rail];
        } else if (link->kind == cluster::LinkKind::Mesh) {
          queues[{link, message.from * group_.size + message.to}] += alone * (link->span - 1);
        } else {
          queues[{link, message.from}] += alone;
        }
      }
      const cluster::Link& last = *links.back();
      const Seconds issue = algorithm == Algorithm::Pairwise ? last.latency : last.gap;
      issuing[message.from] += issue;
      flight = std::max(flight, last.latency - issue);
    }
    const auto longest = [](const auto& all) {
      Seconds most;
      for (const auto& [key, time] : all) most = std::max(most, time);
      return most;
    };
    times.push_back(flight + longest(issuing) + longest(queues));
  }
  return times;
}

Seconds AllToAllEstimator::all_to_all(Algorithm algorithm, Bytes block) const {
  const Bytes chunk(static_cast<double>(alltoall::chunk_size(group_.size)));
  const double chunks = alltoall::hops_of(algorithm) == 1 ? 1 : std::max(1.0, std::ceil(block / chunk));
  const auto times = hop_times(algorithm, [&](int destinations) { return block * destinations / chunks; });
  return std::accumulate(times.begin(), times.end(), Seconds()) + (chunks - 1) * std::ranges::max(times);
}

Algorithm AllToAllEstimator::cheapest(Bytes block) const {
  return std::ranges::min(alltoall::candidates(topology_, block), {},
                          [&](Algorithm each) { return all_to_all(each, block); });
}

Seconds AllToAllEstimator::dispatch(const Tokens& tokens, bool deduplicated) const {
  // Counts and routing metadata go before the tokens of a dispatch, and weights with those of every other exchange.
  constexpr double kSmallExchanges = 1;
  if (!deduplicated) {
    const Bytes block = tokens.size * tokens.top_k * tokens.slices / group_.size;
    return all_to_all(cheapest(block), block) + kSmallExchanges * all_to_all(cheapest({}), {});
  }
  const Algorithm algorithm = alltoall::dispatch_algorithm(topology_, true);
  const double experts_each = static_cast<double>(tokens.experts) * tokens.slices / group_.size;
  const auto times = hop_times(algorithm, [&](int destinations) {
    return tokens.size *
           alltoall::chance_of_any(ceil_div(destinations, tokens.slices) * experts_each, tokens.experts, tokens.top_k);
  });
  return std::accumulate(times.begin(), times.end(), kSmallExchanges * all_to_all(algorithm, {}));
}

}  // namespace caravan::estimate
