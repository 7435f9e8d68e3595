#pragma once

#include "estimate/plan.h"
#include "estimate/problem.h"
#include "plan/change.h"

// Says what to change in a job, in its framework's own arguments.
namespace caravan::launch {

/// A plan, and the problem that it was made for.
struct Planned {
  const estimate::Problem& problem;
  const estimate::Plan& plan;
};

/// Both are of one framework. Without `from`, it lists every argument; for a framework that has no launch, none.
std::vector<plan::Change> changes_between(const std::optional<Planned>& from, const Planned& to);

/// The settings that are not at their defaults and would each be faster there, with the same layout. The best first.
std::vector<plan::FasterSetting> faster_settings(const Planned& current);

}  // namespace caravan::launch
