#include "cluster/collectives.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"

namespace caravan::cluster {
namespace {

Seconds transfer(const Link& link, Bytes bytes) { return bytes / (link.bandwidth * link.efficiency); }

}  // namespace

int Fabric::members_within(GroupShape group, int span) const {
  const int extent = group.size * group.stride;
  if (gpus_ <= span || span % extent == 0) return group.size;
  // A group that would fit still straddles a boundary somewhere, if its extent does not divide the span.
  if (extent < span) return ceil_div(group.size, 2);
  return std::max(span / group.stride, 1);
}

const Link* Fabric::outermost(GroupShape group) const {
  if (group.size == 1) return nullptr;
  for (const Link& link : cluster_->links) {
    if (members_within(group, link.span) == group.size) return &link;
  }
  return nullptr;
}

Seconds Fabric::all_gather(GroupShape group, Bytes whole) const {
  // Rings run side by side, one through each member's port. So the members inside one unit share what must enter it.
  const Bytes moved = whole * (1 - 1.0 / group.size);
  Seconds slowest;
  Seconds latency;
  int inner = 1;
  for (const Link& link : cluster_->links) {
    if (inner == group.size) break;
    const int members = std::max(inner, members_within(group, link.span));
    if (members > inner || link.kind == LinkKind::Network) slowest = std::max(slowest, transfer(link, moved / inner));
    latency += link.latency * std::log2(static_cast<double>(members) / inner);
    inner = members;
  }
  return latency + slowest;
}

Seconds Fabric::all_to_all(GroupShape group, Bytes sent) const {
  Seconds slowest;
  int inner = 1;
  for (const Link& link : cluster_->links) {
    if (inner == group.size) break;
    const int members = std::max(inner, members_within(group, link.span));
    const int peers = (link.kind == LinkKind::Network ? group.size : members) - inner;
    if (peers > 0) slowest = std::max(slowest, link.latency + transfer(link, sent * peers / group.size));
    inner = members;
  }
  return slowest;
}

Seconds Fabric::send(int from, int to, Bytes message) const {
  Seconds slowest;
  if (from == to) return slowest;
  for (const Link& link : cluster_->links) {
    const bool arrives = from / link.span == to / link.span;
    if (arrives || link.kind == LinkKind::Network) slowest = std::max(slowest, link.latency + transfer(link, message));
    if (arrives) break;
  }
  return slowest;
}

}  // namespace caravan::cluster
