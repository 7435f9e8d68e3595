#include "alltoall/topology.h"

#include <algorithm>
#include <set>

namespace caravan::alltoall {

RankLocation location_in(const cluster::Cluster& cluster, int node, int place) {
  const auto network = std::ranges::find(cluster.links, cluster::LinkKind::Network, &cluster::Link::kind);
  const int span = network == cluster.links.end() ? cluster::kMaxGpus : network->span;
  const int per_group = cluster.nodes_per_switch > 0 ? cluster.nodes_per_switch : span / cluster.gpus_per_node;
  return {.node = node,
          .group = node / std::max(per_group, 1),
          .rail = place % cluster.gpus_per_node * cluster.nics_per_node / cluster.gpus_per_node};
}

int count_nodes(const Topology& topology) {
  std::set<int> nodes;
  for (const RankLocation& location : topology) nodes.insert(location.node);
  return static_cast<int>(nodes.size());
}

}  // namespace caravan::alltoall
