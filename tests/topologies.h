#pragma once

#include "alltoall/topology.h"
#include "base/math.h"

namespace caravan {

/// Nodes of odd sizes, whose members are scattered over the ranks and the rails.
inline alltoall::Topology random_topology(int members, std::uint64_t seed) {
  alltoall::Topology topology(members);
  const std::uint64_t nodes = 1 + mix(seed, "nodes") % 7;
  for (int member = 0; member < members; ++member) {
    const std::uint64_t draw = mix(seed, member);
    const auto node = static_cast<int>(draw % nodes);
    topology[member] = {node, static_cast<int>(mix(seed, node + 100) % 3), static_cast<int>(draw / nodes % 3)};
  }
  return topology;
}

inline alltoall::Topology even_topology(int nodes, int each, int nodes_per_group = 1 << 20) {
  alltoall::Topology topology;
  for (int i = 0; i < nodes * each; ++i) topology.push_back({i / each, i / each / nodes_per_group, i % each / 2});
  return topology;
}

}  // namespace caravan
