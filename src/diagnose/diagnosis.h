#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/measurement.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "launch/advice.h"

namespace caravan::diagnose {

/// A run beside its prediction.
struct Comparison {
  estimate::Problem problem;
  estimate::Plan predicted;
  /// By the same convention as the prediction's.
  double mfu = 0;
  /// With attention counted as if it had no causal mask.
  double unmasked_mfu = 0;
  bool within_range = false;
  /// Measured less predicted.
  Seconds unexplained;
  /// What would shorten the step under the run's own layout, the best first.
  std::vector<plan::FasterSetting> faster;
  /// The layout that `plan` would recommend, if it is predicted to be clearly faster than the run's.
  std::optional<estimate::Plan> better;
  /// From the run's arguments to those of `better`.
  std::vector<plan::Change> changes;

  /// Of the better layout's throughput over the run's, both as predicted.
  double gain() const { return better ? predicted.step_time / better->step_time - 1 : 0; }
};

/// The layout must be legal. `for_others` is the run's software without what holds only for its own layout.
Comparison compare(const estimate::Problem& problem, const layout::Layout& layout, Seconds step_time,
                   const framework::Software& for_others, const launch::Dialect& dialect);

/// What stands out in a run and its likely causes, one sentence each.
std::vector<std::string> findings(const Measurement& measured, const std::optional<Comparison>& comparison);

inline constexpr std::string_view kScaledFigures =
    "the efficiencies of GEMMs, attention, memory and links (each up to its peak), the host's speed and the "
    "latencies";

struct RunCalibration {
  /// By how much the cluster's speed was multiplied.
  double factor = 1;
  /// A complete cluster file.
  std::string text;
  /// Where it was saved.
  std::string path;
};

/// The cluster with which the run's layout is predicted to take `step_time`. One figure cannot tell which part is off,
/// so all speeds change by one factor; peaks and sizes stay. A time that no plausible factor gives is refused.
RunCalibration calibrate_to_run(const Comparison& run, Seconds step_time);

}  // namespace caravan::diagnose
