#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cost/goodput/goodput.h"
#include "cost/goodput/run_needs.h"
#include "estimate/plan.h"

namespace caravan::goodput {

/// A whole run, beyond its problem and its layout.
struct RunTerms {
  std::int64_t tokens = 0;
  int nodes = 1;
  /// In 1,000 node-days.
  double failure_rate = 0;
  Hazards hazards;
  Bytes checkpoint_size;
  /// For which a failed node is out of service.
  Seconds repair_time;
  /// Left out, a failed node is replaced at once and for nothing.
  std::optional<int> spares;
  Tariff tariff;
  /// Sentences on the terms that the user did not give.
  std::vector<std::string> assumed;
};

struct Forecast {
  std::int64_t steps = 0;
  /// The time of all steps, undisturbed.
  Seconds work;
  /// Its duration, held time and goodput include `stalled`.
  Progress progress;
  /// Four of five runs should lie between these.
  Seconds shortest_likely;
  Seconds longest_likely;
  /// Waiting for a repair, with no spare left.
  Seconds stalled;
  Seconds stalled_without_spares;
  /// The fewest that keep such waiting within 1% of the run.
  int spares_needed = 0;
  /// Both with the spares.
  double node_hours = 0;
  double gpu_hours = 0;
  double energy_kwh = 0;
  double cost_usd = 0;
};

Forecast forecast_run(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms);

}  // namespace caravan::goodput
