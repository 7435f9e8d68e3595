#pragma once

#include "alltoall/topology.h"
#include "base/math.h"

namespace caravan {

/// Nodes of odd sizes, whose members are scattered over the ranks and the rails.
inline alltoall::Seats random_seats(int members, std::uint64_t seed) {
  alltoall::Seats seats(members);
  const std::uint64_t nodes = 1 + mix(seed, "nodes") % 7;
  for (int member = 0; member < members; ++member) {
    const std::uint64_t draw = mix(seed, member);
    const auto node = static_cast<int>(draw % nodes);
    seats[member] = {node, static_cast<int>(mix(seed, node + 100) % 3), static_cast<int>(draw / nodes % 3)};
  }
  return seats;
}

inline alltoall::Seats even_seats(int nodes, int each, int nodes_per_group = 1 << 20) {
  alltoall::Seats seats;
  for (int i = 0; i < nodes * each; ++i) seats.push_back({i / each, i / each / nodes_per_group, i % each / 2});
  return seats;
}

}  // namespace caravan
