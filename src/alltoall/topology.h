#pragma once

#include <compare>
#include <vector>

#include "cluster/cluster.h"

namespace caravan::alltoall {

/// Where a rank is in the network. The numbers are labels: only whether two are equal matters.
struct RankLocation {
  int node = 0;
  /// The switch, or other set of nodes, that traffic had better not leave often.
  int group = 0;
  /// The NIC that the rank sends through. Equal numbers on different nodes are one rail.
  int rail = 0;

  auto operator<=>(const RankLocation&) const = default;
};
/// Each member's, in member order.
using Topology = std::vector<RankLocation>;

/// The location of a cluster's GPU, by its node and its place in that node.
RankLocation location_in(const cluster::Cluster& cluster, int node, int place);

int count_nodes(const Topology& topology);

}  // namespace caravan::alltoall
