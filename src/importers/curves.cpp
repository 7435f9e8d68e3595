#include "importers/curves.h"

#include <algorithm>

#include "base/math.h"
#include "cluster/collectives.h"

namespace caravan::importers {
namespace {

using cluster::CollectiveCurve;

/// A test that takes only some GPUs of each node is one of several groups that interleave.
cluster::GroupShape shape_of(const cluster::Cluster& cluster, const CollectiveCurve& curve) {
  if (curve.nodes <= 1) return {.size = curve.ranks};
  return {.size = curve.ranks, .stride = std::max(1, cluster.gpus_per_node / ceil_div(curve.ranks, curve.nodes))};
}

}  // namespace

double bus_factor(std::string_view collective, int ranks) {
  if (collective == "broadcast" || collective == "reduce" || collective == "sendrecv") return 1;
  return (collective == "all_reduce" ? 2 : 1) * (1 - 1.0 / ranks);
}

const CollectiveCurve::Point& peak_of(const CollectiveCurve& curve) {
  return *std::ranges::max_element(curve.points, {},
                                   [](const auto& point) { return std::pair(point.bus, point.size); });
}

bool flatters_network(const CollectiveCurve& curve) {
  return curve.name == "all_reduce" && curve.nodes == 2 && curve.ranks > 2;
}

const cluster::Link* level_of(const cluster::Cluster& cluster, const CollectiveCurve& curve) {
  if (curve.ranks < 2 || curve.nodes < 1 || cluster.links.empty()) return nullptr;
  const cluster::GroupShape group = shape_of(cluster, curve);
  if (group.size > cluster.links.back().span / group.stride) return nullptr;
  return cluster::Fabric(cluster, group.size * group.stride).outermost(group);
}

std::optional<Seconds> predict_time(const cluster::Cluster& cluster, const CollectiveCurve& curve, Bytes size) {
  if (level_of(cluster, curve) == nullptr) return {};
  const cluster::GroupShape group = shape_of(cluster, curve);
  const cluster::Fabric fabric(cluster, group.size * group.stride);
  if (curve.name == "all_reduce") return fabric.all_reduce(group, size);
  if (curve.name == "all_gather" || curve.name == "reduce_scatter") return fabric.all_gather(group, size);
  if (curve.name == "alltoall") return fabric.all_to_all(group, size);
  // Along a ring, every link carries the whole buffer.
  if (curve.name == "broadcast" || curve.name == "reduce")
    return fabric.all_gather(group, size / bus_factor("all_gather", curve.ranks));
  // Each rank sends to the next, and the last has the longest way, back to the first.
  if (curve.name == "sendrecv") return fabric.send((group.size - 1) * group.stride, 0, size);
  return {};
}

}  // namespace caravan::importers
