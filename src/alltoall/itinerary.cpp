#include "alltoall/itinerary.h"

#include <algorithm>
#include <map>

namespace caravan::alltoall {
namespace {

/// The holder before each hop, and after the last.
using Path = std::array<int, kMaxHops + 1>;

Path path_of(const HopPlan& plan, int source, int destination) {
  Path path;
  path.fill(source);
  for (int hop = 0; hop < plan.hops(); ++hop) path[hop + 1] = plan.next(hop, path[hop], destination);
  return path;
}

bool passes(const Path& path, int member) { return std::ranges::count(path, member) > 0; }

/// Messages by their peer's distance round the ring.
using Messages = std::map<int, Itinerary::Message>;

void add(Messages& messages, int distance, int peer, int block) {
  Itinerary::Message& message = messages[distance];
  message.peer = peer;
  message.blocks.push_back(block);
}

std::vector<Itinerary::Message> in_order(Messages& messages) {
  std::vector<Itinerary::Message> list;
  list.reserve(messages.size());
  for (auto& [distance, message] : messages) list.push_back(std::move(message));
  return list;
}

}  // namespace

Itinerary itinerary_of(const HopPlan& plan, int member) {
  Itinerary itinerary;
  std::array<Messages, kMaxHops> sends;
  std::array<Messages, kMaxHops> receives;
  const auto follow = [&](int source, int destination) {
    const Path path = path_of(plan, source, destination);
    if (!passes(path, member)) return;
    const auto block = static_cast<int>(itinerary.blocks.size());
    itinerary.blocks.push_back({source, destination});
    for (int hop = 0; hop < plan.hops(); ++hop) {
      const int from = path[hop];
      const int to = path[hop + 1];
      const int distance = (to - from + plan.members()) % plan.members();
      if (from == member && to != member) add(sends[hop], distance, to, block);
      if (to == member && from != member) add(receives[hop], distance, from, block);
    }
  };
  for (int source = 0; source < plan.members(); ++source) {
    // With one hop, another member's blocks come here only if they are for this node.
    const bool only_home = plan.hops() == 1 && source != member;
    const int home = plan.node_of(member);
    for (int node = only_home ? home : 0; node < (only_home ? home + 1 : plan.nodes()); ++node) {
      const std::vector<int>& there = plan.members_of(node);
      if (node != home && !passes(path_of(plan, source, there.front()), member)) continue;
      for (const int destination : there) follow(source, destination);
    }
  }
  for (int hop = 0; hop < plan.hops(); ++hop) itinerary.hops.push_back({in_order(sends[hop]), in_order(receives[hop])});
  return itinerary;
}

}  // namespace caravan::alltoall
