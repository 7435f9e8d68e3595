#pragma once

#include <optional>
#include <string>

#include "base/units.h"

// Rates of interruption, measured from records of real machines.
namespace caravan::goodput {

/// How a pool of spot instances fared. It counts as up while all of them are.
struct SpotTrace {
  int instances = 0;
  Seconds length;
  Seconds up;
  int drops = 0;

  double availability() const { return up / length; }
  /// For `Hazards`.
  double preemption_rate() const { return drops / up.value(); }
  Seconds capacity_wait() const { return drops > 0 ? (length - up) / drops : Seconds(0); }
};

/// The format of skypilot-org/spot-traces: {"metadata": {"gap_seconds": 300}, "data": [live instances, ...]}.
SpotTrace read_spot_trace(const std::string& path);

struct FaultTrace {
  int faults = 0;
  /// From day 0 to the last event.
  double days = 0;
  /// In 1,000 node-days.
  double failure_rate = 0;
  /// The mean over the faults that ended.
  std::optional<Seconds> repair_time;
};

/// The format of stepfun-ai/InfiniteHBD-Trace: a list of {"node_id", "event_time" in days, "event_type"}. It names
/// only nodes that failed, so the caller says how many `nodes` were watched.
FaultTrace read_fault_trace(const std::string& path, int nodes);

}  // namespace caravan::goodput
