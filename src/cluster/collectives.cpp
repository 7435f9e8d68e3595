#include "cluster/collectives.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/math.h"

namespace caravan::cluster {
namespace {

/// One of NCCL's three ways to signal that data has arrived, with the figures of its own model (graph/tuning.cc in
/// NCCL 2.30): the share of a link's rate that it leaves, and the latency of a hop.
struct Protocol {
  double ring_rate;
  Seconds ring_local;
  Seconds ring_network;
  double tree_rate;
  Seconds tree_local;
  Seconds tree_network;
};

/// A network's own `latency` takes the place of this one, and scales the other hops across it.
constexpr Seconds kSimpleHop{14e-6};
/// LL, LL128 and Simple.
constexpr Protocol kProtocols[] = {{0.5, Seconds(1e-6), Seconds(2.7e-6), 0.24, Seconds(0.6e-6), Seconds(5e-6)},
                                   {0.92, Seconds(1.9e-6), Seconds(4e-6), 0.86, Seconds(1.25e-6), Seconds(8.5e-6)},
                                   {1, Seconds(3.4e-6), kSimpleHop, 0.92, Seconds(4e-6), kSimpleHop}};

/// `members` is how many of the group this level joins.
Seconds transfer(const Link& link, int members, Bytes bytes) {
  const double usable = link.kind == LinkKind::Mesh ? (members - 1.0) / (link.span - 1) : 1;
  return bytes / (link.bandwidth * link.efficiency * usable);
}

}  // namespace

int Fabric::span_of(const Link& link) const {
  // In racks of 72, a job that does not fill whole racks is given 64 of each, so that no group straddles two.
  const bool rack = link.kind == LinkKind::Direct && link.span > cluster_->gpus_per_node;
  if (!rack || gpus_ <= link.span || gpus_ % link.span == 0) return link.span;
  return static_cast<int>(std::bit_floor<unsigned>(link.span / cluster_->gpus_per_node)) * cluster_->gpus_per_node;
}

int Fabric::members_within(GroupShape group, const Link& link) const {
  const int span = span_of(link);
  const int extent = group.size * group.stride;
  if (gpus_ <= span || span % extent == 0) return group.size;
  // A group that would fit still straddles a boundary somewhere, if its extent does not divide the span.
  if (extent < span) return ceil_div(group.size, 2);
  return std::max(span / group.stride, 1);
}

template <typename Visit>
void Fabric::for_each_level(GroupShape group, Visit visit) const {
  int inner = 1;
  for (const Link& link : cluster_->links) {
    if (inner == group.size) return;
    const int members = std::max(inner, members_within(group, link));
    if (members > inner || link.kind == LinkKind::Network) visit(link, inner, members);
    inner = members;
  }
}

const Link* Fabric::outermost(GroupShape group) const {
  const Link* last = nullptr;
  for_each_level(group, [&](const Link& link, int, int) { last = &link; });
  return last;
}

/// What a group's rings and trees run through.
struct Fabric::Path {
  /// On the slowest level.
  Seconds transfer;
  /// If the members halved their distance at each step. That is what nccl-tests measure where NVLink joins them all.
  Seconds halving;
  /// NCCL runs it across a network, on which its algorithms differ.
  bool crosses_network = false;
  /// Members that are joined without the network, and how many such parts there are.
  int local = 1;
  int nodes = 1;
  Seconds local_latency;
  Seconds network_latency;

  Seconds local_hop(Seconds nccls) const { return std::min(nccls, local_latency); }
  Seconds network_hop(Seconds nccls) const { return network_latency * (nccls / kSimpleHop); }

  Seconds ring(const Protocol& protocol) const {
    return (local - 1) * nodes * local_hop(protocol.ring_local) +
           (nodes - 1) * network_hop(local == 1 ? protocol.tree_network : protocol.ring_network) +
           transfer / protocol.ring_rate;
  }

  /// Up and down again. The root's links carry the whole buffer, and not all but one member's part.
  Seconds tree(const Protocol& protocol) const {
    const Seconds depth = (local - 1) * local_hop(protocol.tree_local) +
                          std::floor(std::log2(nodes)) * network_hop(protocol.tree_network);
    return 2 * (depth + transfer / protocol.tree_rate / (1 - 1.0 / (local * nodes)));
  }

  /// Parallel aggregated trees, for a group with one member on each node.
  Seconds pat() const {
    constexpr double kRate = 0.75;
    return std::floor(std::log2(nodes)) * network_hop(Seconds(4e-6)) + nodes * network_hop(Seconds(2.8e-6)) +
           transfer / kRate;
  }

  Seconds start() const { return network_hop(kSimpleHop); }
};

Fabric::Path Fabric::path_of(GroupShape group, Bytes moved) const {
  // Rings run side by side, one through each member's port. So the members inside one unit share what must enter it.
  Path path{.local = group.size};
  for_each_level(group, [&](const Link& link, int inner, int members) {
    path.transfer = std::max(path.transfer, transfer(link, members, moved / inner));
    path.halving += link.latency * std::log2(static_cast<double>(members) / inner);
    if (link.kind != LinkKind::Network) {
      path.local_latency = link.latency;
    } else if (!path.crosses_network && cluster_->accelerator.kind == DeviceKind::Gpu) {
      path.crosses_network = true;
      path.local = inner;
      path.nodes = ceil_div(group.size, inner);
      path.network_latency = link.latency;
    }
  });
  return path;
}

Seconds Fabric::all_gather(GroupShape group, Bytes whole) const {
  const Path path = path_of(group, whole * (1 - 1.0 / group.size));
  if (!path.crosses_network) return path.halving + path.transfer;
  Seconds least = path.local == 1 ? path.pat() : Seconds(INFINITY);
  for (const Protocol& protocol : kProtocols) least = std::min(least, path.ring(protocol));
  return path.start() + least;
}

Seconds Fabric::all_reduce(GroupShape group, Bytes whole) const {
  const Path path = path_of(group, whole * (1 - 1.0 / group.size));
  if (!path.crosses_network) return 2 * (path.halving + path.transfer);
  Seconds least(INFINITY);
  for (const Protocol& protocol : kProtocols) least = std::min({least, 2 * path.ring(protocol), path.tree(protocol)});
  return path.start() + least;
}

Seconds Fabric::all_to_all(GroupShape group, Bytes sent, const Routes& routes) const {
  Seconds slowest;
  int node = 0;  // how many members are joined without the network
  for_each_level(group, [&](const Link& link, int inner, int members) {
    const bool network = link.kind == LinkKind::Network;
    if (network && node == 0) node = inner;
    const double targets = static_cast<double>(group.size) / (network ? node : 1);
    double reached = routes.copies == 1 ? 1 : targets * (1 - std::pow(1 - 1 / targets, routes.copies));
    reached = std::min(reached, routes.chosen_groups * std::max(1.0, targets / routes.groups));
    const int peers = (network ? group.size : members) - inner;
    const Seconds time = transfer(link, members, sent * reached / routes.copies * peers / group.size);
    // Each peer has a message of its own; with deduplication, each other node.
    const int messages = network && routes.copies > 1 ? ceil_div(peers, node) : peers;
    const Seconds latency = link.latency + std::max(0, messages - 1) * std::min(link.gap, link.latency);
    slowest = std::max(slowest, latency + time / (network ? routes.network_efficiency : routes.direct_efficiency));
  });
  return slowest;
}

std::vector<const Link*> Fabric::route(int from, int to) const {
  std::vector<const Link*> links;
  for (const Link& link : cluster_->links) {
    const bool arrives = from / span_of(link) == to / span_of(link);
    if (arrives || link.kind == LinkKind::Network) links.push_back(&link);
    if (arrives) break;
  }
  return links;
}

Seconds Fabric::send(int from, int to, Bytes message) const {
  Seconds slowest;
  if (from == to) return slowest;
  // As `route` has it, without the list: a search asks this millions of times.
  for (const Link& link : cluster_->links) {
    const int span = span_of(link);
    const bool arrives = from / span == to / span;
    if (arrives || link.kind == LinkKind::Network)
      slowest = std::max(slowest, link.latency + transfer(link, 2, message) / link.point_to_point);
    if (arrives) break;
  }
  return slowest;
}

}  // namespace caravan::cluster
