#include "alltoall/hop_plan.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/math.h"

namespace caravan::alltoall {
namespace {

/// Numbers labels from 0, in the order in which they first come.
int number(std::map<int, int>& known, int label) {
  return known.emplace(label, static_cast<int>(known.size())).first->second;
}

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
using Messages = std::map<int, SendRecvPlan::Message>;

void add(Messages& messages, int distance, int peer, int block) {
  SendRecvPlan::Message& message = messages[distance];
  message.peer = peer;
  message.blocks.push_back(block);
}

std::vector<SendRecvPlan::Message> in_order(Messages& messages) {
  std::vector<SendRecvPlan::Message> list;
  list.reserve(messages.size());
  for (auto& [distance, message] : messages) list.push_back(std::move(message));
  return list;
}

}  // namespace

int hops_of(Algorithm algorithm) {
  if (algorithm == Algorithm::ThreeLevel || algorithm == Algorithm::NodePairs) return 3;
  return algorithm == Algorithm::TwoLevel ? 2 : 1;
}

std::size_t chunk_size(int members) {
  // A chunk of all blocks together is 4 MiB, unless that would make the messages too short for a network.
  return std::max<std::size_t>((4U << 20U) / members, 32U << 10U);
}

HopPlan::HopPlan(Algorithm algorithm, const Topology& topology) : algorithm_(algorithm), members_(topology.size()) {
  std::map<int, int> known;
  for (int member = 0; member < members(); ++member) {
    members_[member] = {number(known, topology[member].node), topology[member].rail};
    nodes_.resize(known.size());
    nodes_[node_of(member)].members.push_back(member);
  }
  for (Node& node : nodes_) {
    std::ranges::stable_sort(node.members, {}, [&](int member) { return members_[member].rail; });
    const Member* before = nullptr;
    for (const int index : node.members) {
      Member& member = members_[index];
      if (before != nullptr) member.place = before->place + 1;
      if (before != nullptr && before->rail == member.rail) member.place_on_rail = before->place_on_rail + 1;
      before = &member;
    }
  }
  form_groups(topology);
}

void HopPlan::form_groups(const Topology& topology) {
  const bool one_group =
      std::ranges::all_of(topology, [&](const RankLocation& location) { return location.group == topology[0].group; });
  // Groups of the square root make the fewest messages.
  const auto side = static_cast<int>(std::ceil(std::sqrt(nodes())));
  std::map<int, int> known;
  for (int index = 0; index < nodes(); ++index) {
    Node& node = nodes_[index];
    node.group = number(known, one_group ? index / side : topology[node.members.front()].group);
    groups_.resize(known.size());
    node.place_in_group = static_cast<int>(groups_[node.group].size());
    groups_[node.group].push_back(index);
  }
}

int HopPlan::counterpart(int member, int node) const {
  const Member& own = members_[member];
  const std::vector<int>& there = members_of(node);
  const int same_place = there[own.place % there.size()];
  if (members_[same_place].rail == own.rail && members_[same_place].place_on_rail == own.place_on_rail) {
    return same_place;
  }
  const auto rail_of = [&](int member) { return members_[member].rail; };
  const auto first = std::ranges::lower_bound(there, own.rail, {}, rail_of);
  const auto end = std::ranges::upper_bound(there, own.rail, {}, rail_of);
  return first == end ? same_place : first[own.place_on_rail % (end - first)];
}

int HopPlan::gateway(int from, int to) const {
  // Each gateway adds local messages, so a node uses no more of them than its peers keep busy.
  constexpr int kPeersPerGateway = 4;
  const std::vector<int>& here = members_of(from);
  const int gateways = std::min(static_cast<int>(here.size()), ceil_div(nodes() - 1, kPeersPerGateway));
  return here[(to - from + nodes()) % nodes() % gateways * here.size() / gateways];
}

int HopPlan::next(int hop, int holder, int destination) const {
  if (hop == hops() - 1) return destination;
  const int from = node_of(holder);
  const int to = node_of(destination);
  if (algorithm_ == Algorithm::TwoLevel) return from == to ? destination : counterpart(holder, to);
  if (algorithm_ == Algorithm::NodePairs && from == to) {
    // Local blocks ride along with messages that go anyway.
    return hop == 0 && nodes() > 1 && holder != destination ? members_of(from).front() : holder;
  }
  if (from == to) return holder;
  if (hop == 1) return counterpart(holder, to);
  if (algorithm_ == Algorithm::NodePairs) return gateway(from, to);
  const std::vector<int>& group = groups_[nodes_[to].group];
  if (nodes_[from].group == nodes_[to].group) return holder;
  return counterpart(holder, group[nodes_[from].place_in_group % group.size()]);
}

std::vector<Algorithm> candidates(const Topology& topology, Bytes block) {
  // Working out a member's send and receive plan takes members x nodes steps.
  constexpr int kMaxRelayedMembers = 16384;
  // Beyond this a message of the two-level plan is long enough, and a third hop only adds copies and buffers.
  constexpr Bytes kLargestForThreeHops{64 * 1024};

  const auto members = static_cast<int>(topology.size());
  const int nodes = count_nodes(topology);
  std::vector<Algorithm> all{Algorithm::Direct};
  if (nodes == 1) return all;
  if (members > 2) all.push_back(Algorithm::Pairwise);
  if (members > kMaxRelayedMembers) return all;
  if (members > nodes) all.push_back(Algorithm::TwoLevel);
  if (block * members / nodes > kLargestForThreeHops) return all;
  if (nodes > 4) all.push_back(Algorithm::ThreeLevel);
  if (members > nodes) all.push_back(Algorithm::NodePairs);
  return all;
}

SendRecvPlan send_recv_plan_of(const HopPlan& plan, int member) {
  SendRecvPlan send_recv;
  std::array<Messages, kMaxHops> sends;
  std::array<Messages, kMaxHops> receives;
  const auto follow = [&](int source, int destination) {
    const Path path = path_of(plan, source, destination);
    if (!passes(path, member)) return;
    const auto block = static_cast<int>(send_recv.blocks.size());
    send_recv.blocks.push_back({source, destination});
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
  for (int hop = 0; hop < plan.hops(); ++hop) send_recv.hops.push_back({in_order(sends[hop]), in_order(receives[hop])});
  return send_recv;
}

}  // namespace caravan::alltoall
