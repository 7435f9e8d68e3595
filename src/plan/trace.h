#pragma once

#include <string>

#include "base/setting.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "plan/step.h"

namespace caravan::plan {

inline constexpr OutputKind kTraceFile{"trace", ".json", R"({"displayTimeUnit":"ms","otherData":)"};

struct Trace {
  /// In Chrome's trace format, which Perfetto opens.
  std::string json;
  /// Says so if the step was too long to be written whole; otherwise empty.
  std::string cut;
};

/// The plan's predicted step, with one track for each pipeline rank.
Trace plan_trace(const estimate::Problem& problem, const estimate::Plan& plan);

/// The measured step in the same form, and the predicted one as a second process.
Trace run_trace(const estimate::Problem& problem, const estimate::Plan& plan, const LastStep& last);

}  // namespace caravan::plan
