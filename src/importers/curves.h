#pragma once

#include <optional>
#include <string_view>

#include "cluster/survey.h"

// Benchmarks of collectives, set against the planner's own predictions.
namespace caravan::importers {

/// Bus bandwidth over size / time, as in doc/PERFORMANCE.md of nccl-tests.
double bus_factor(std::string_view collective, int ranks);

/// The point of the highest bus bandwidth. The curve must have a point.
const cluster::CollectiveCurve::Point& peak_of(const cluster::CollectiveCurve& curve);

/// The outermost level that the curve's ranks cross. Null for one rank, for ranks on an unknown number of nodes, and
/// for more than the cluster's links join.
const cluster::Link* level_of(const cluster::Cluster& cluster, const cluster::CollectiveCurve& curve);

/// What the planner predicts for `size` bytes of that collective, on as many ranks and nodes. Nothing where there is
/// no level, or for a collective that it has no model of.
std::optional<Seconds> predict_time(const cluster::Cluster& cluster, const cluster::CollectiveCurve& curve, Bytes size);

/// Between two nodes, NCCL's tree sends each byte of an all-reduce once where a ring sends it almost twice. So ports at
/// half their rate can reach the bus bandwidth that is expected of sound ones.
bool flatters_network(const cluster::CollectiveCurve& curve);

}  // namespace caravan::importers
