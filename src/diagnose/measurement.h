#pragma once

#include <optional>
#include <string>
#include <vector>

#include "importers/training_log.h"
#include "layout/layout.h"

namespace caravan::diagnose {

struct Timer {
  std::string name;
  Seconds time;
};

/// Reports that are at least a tenth slower than the median.
struct Spikes {
  std::int64_t count = 0;
  /// Their excess, as a share of the time after warm-up.
  double lost = 0;
  /// In steps, if they come regularly.
  std::optional<std::int64_t> period;
};

/// A run's steady state. Each figure is a median over the reports after warm-up, unless it says otherwise.
struct Measurement {
  Seconds step_time;
  /// How the step time was found.
  std::string basis;
  std::int64_t reports = 0;
  std::int64_t warm_up = 0;
  std::int64_t restarts = 0;
  Spikes spikes;
  /// The last third's step time over the first third's, less 1.
  double drift = 0;
  // By the framework's own count.
  std::optional<FlopRate> logged_flop_rate;
  std::optional<double> logged_mfu;
  /// The longest first. Some contain others.
  std::vector<Timer> timers;
  // The highest readings.
  std::optional<Bytes> peak_allocated;
  std::optional<Bytes> peak_reserved;
  /// The step time by the lines' timestamps, where it does not come from them.
  std::optional<Seconds> clock_step_time;
};

/// A log that gives only rates needs the job, or timestamps on two steps; without both there is no answer. Nor is there
/// for one that gives only losses.
std::optional<Measurement> measure(const importers::TrainingLog& log, const std::optional<layout::Job>& job);

}  // namespace caravan::diagnose
