#pragma once

#include <string>

#include "diagnose/diagnosis.h"

namespace caravan::diagnose {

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
