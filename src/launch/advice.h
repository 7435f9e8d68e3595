#pragma once

#include "estimate/plan.h"
#include "estimate/problem.h"
#include "launch/reading.h"
#include "plan/change.h"

// Says what to change in a job, in its framework's own arguments.
namespace caravan::launch {

/// A plan, and the problem that it was made for.
struct Planned {
  const estimate::Problem& problem;
  const estimate::Plan& plan;
};

/// How the user's job is written, where that is not as its export would be.
struct Dialect {
  std::vector<plan::StatedRun::OtherSpelling> other_spellings;
  ArgumentsOf arguments = nullptr;
};

/// Both are of one framework. Without `from`, it lists every argument; for a framework that has no launch, none.
std::vector<plan::Change> changes_between(const std::optional<Planned>& from, const Planned& to,
                                          const Dialect& dialect);

/// The settings that are not at their defaults and would each be faster there, with the same layout. The best first.
std::vector<plan::FasterSetting> faster_settings(const Planned& current, const Dialect& dialect);

}  // namespace caravan::launch
