#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "importers/device_alerts.h"

namespace caravan::monitor {

struct JobLimits {
  /// Without it, from the run's own steps, evaluations and saves.
  std::optional<Seconds> stall_after;
  /// Below this, busy GPUs are not productive.
  double low_mfu = 0.15;
};

struct Straggler {
  int rank = 0;
  /// In each step, behind the median of its pipeline stage.
  Seconds lag;
};

/// What a run's interruptions have cost. docs/monitor.md defines each.
struct Reliability {
  std::int64_t failures = 0;
  std::int64_t lost_steps = 0;
  Seconds downtime;
  std::optional<double> failures_per_1000_node_days;
  std::optional<Seconds> mtbf;
  std::optional<Seconds> recovery_time;
};

/// A training job now. Rates are medians over its latest steps.
struct Job {
  std::string source;
  /// "starting", "running", "stalled", how it ended, or "unknown" for a log, which does not say.
  std::string state = "unknown";
  bool ended = false;
  std::int64_t step = 0;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> saved_step;
  std::optional<double> loss;
  std::optional<Seconds> step_time;
  std::optional<Seconds> predicted_step_time;
  std::optional<double> tokens_per_s;
  std::optional<double> mfu;
  std::optional<Seconds> since_last_step;
  std::optional<Straggler> straggler;
  std::int64_t restarts = 0;
  std::optional<Reliability> reliability;
  std::vector<importers::Alert> alerts;
};

/// The folder of `caravan train`. It reads only the ends of its files, so a long run costs no more than a short one.
Job read_run_folder(const std::string& folder, const JobLimits& limits, Seconds now);
/// Any log that `read_training_log` takes.
Job read_job_log(const std::string& path);

}  // namespace caravan::monitor
