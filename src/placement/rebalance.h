#pragma once

#include <span>
#include <vector>

#include "placement/placement.h"

// Evens out the members' loads by swapping experts and copying hot ones. `loads` has one entry for each expert, and
// an expert's copies share its load evenly.
namespace caravan::placement {

std::vector<double> member_loads(const Placement& placement, std::span<const double> loads);

/// The busiest member's load over the mean; 1 if there is no load.
double imbalance(const Placement& placement, std::span<const double> loads);

/// How many experts arrive at a member that did not hold them.
int experts_moved(const Placement& before, const Placement& after);

/// What a change costs, in units of the busiest member's load.
struct ChangePenalties {
  /// For each expert that is moved.
  double move = 0;
  /// For each copy that exists afterwards, beyond the move that makes it.
  double copy = 0;
};

/// Minimises the busiest member's load plus the penalty for the change; so it returns `current` if no change pays.
/// An expert that stays with its owner keeps its slot. The same input gives the same result on every machine.
Placement rebalance(const Placement& current, std::span<const double> loads, const ChangePenalties& penalties);

}  // namespace caravan::placement
