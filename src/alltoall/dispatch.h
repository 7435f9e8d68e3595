#pragma once

#include "alltoall/hop_plan.h"

// A dispatch takes routed rows to their experts along a hop plan. With deduplication, routes
// that share a row and a next holder share one copy of the row. So under the two-level plan a token crosses to a node
// once and reaches a rank once. The combine retraces the hops, and adds up the copies at each.
namespace caravan::alltoall {

/// It has at most two hops. A flat dispatch has one, which any all-to-all may carry.
Algorithm dispatch_algorithm(const Topology& topology, bool deduplicate);

/// The chance that at least one of a token's `top_k` different experts is among `some` of `experts`, if all are equally
/// likely.
double chance_of_any(double some, int experts, int top_k);

}  // namespace caravan::alltoall
