#pragma once

#include <algorithm>
#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "cluster/survey.h"
#include "importers/check.h"

namespace caravan::accept {

using importers::Check;
using importers::Layer;
using importers::Status;
using importers::Unit;

/// The speed of the slowest part that was found at fault, over that of a healthy one.
struct Degradation {
  double gemm = 1;
  double memory = 1;
  /// Inside a node.
  double interconnect = 1;
  /// Between nodes.
  double network = 1;

  bool operator==(const Degradation&) const = default;
};

/// How much the faults slow one job, as the planner predicts it.
struct Slowdown {
  std::string job;
  Seconds healthy_step;
  Seconds degraded_step;

  /// Of a healthy step, that the faults add.
  double share() const { return degraded_step / healthy_step - 1; }
};

struct Acceptance {
  std::vector<Check> checks;
  /// Those of a live run, which `pairs` index, or those that the evidence names.
  std::vector<std::string> hosts;
  std::vector<cluster::Survey::Pair> pairs;
  Degradation degradation;
  std::optional<Slowdown> slowdown;
  /// Why the cluster is refused though no check failed: required checks that did not run.
  std::vector<std::string> unmet;
  /// The parts of a cluster that the verdict says nothing of, such as "storage".
  std::vector<std::string> unchecked;
  /// Empty after a live run.
  std::vector<std::string> files;
  std::time_t judged_at = 0;

  bool judged_nothing() const { return std::ranges::none_of(checks, &Check::is_judged); }
  bool accepted() const {
    return unmet.empty() && !judged_nothing() && std::ranges::count(checks, Status::Fail, &Check::status) == 0;
  }
};

inline ExitCode exit_code(const Acceptance& acceptance) {
  return acceptance.accepted() ? ExitCode::Done : ExitCode::Failed;
}

}  // namespace caravan::accept
