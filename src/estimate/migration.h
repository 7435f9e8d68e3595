#pragma once

#include "estimate/plan.h"
#include "estimate/problem.h"
#include "placement/load_history.h"

namespace caravan::estimate {

/// What the trainer weighs a migration by. The model has experts, and the layout spreads them.
placement::MigrationTimes migration_times(const Problem& problem, const layout::Layout& layout);

/// The plan with the weights and gradients of so many redundant experts in each layer.
Plan with_redundant_experts(const Problem& problem, Plan plan, int slots);

}  // namespace caravan::estimate
