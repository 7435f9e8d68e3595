#pragma once

#include <cstdint>
#include <string>

#include "base/units.h"

namespace caravan::own {

/// What Slurm's accounts say about the use of a cluster's GPUs.
struct AccountedUse {
  /// Those that held a GPU.
  std::int64_t jobs = 0;
  std::int64_t completed_jobs = 0;
  /// Rows left out: steps lie within their job's time, and other jobs held no GPU or never started.
  std::int64_t steps = 0;
  std::int64_t other_jobs = 0;
  std::int64_t unreadable_rows = 0;
  /// Rows of a job with GPUs whose time another row covers too.
  std::int64_t repeated_rows = 0;

  /// GPU-hours by the job's end. Stopped jobs were cancelled, preempted or out of time, and often saved their work.
  double completed_hours = 0;
  double failed_hours = 0;
  double stopped_hours = 0;
  double running_hours = 0;

  /// From the first start to the last end, of any job.
  Seconds span;
  double utilisation = 0;

  double ended_hours() const { return completed_hours + failed_hours + stopped_hours; }
  double failed_share() const { return failed_hours > 0 ? failed_hours / ended_hours() : 0; }
};

/// Reads the output of `sacct`, parsable or in columns. `gpus` is the size of that cluster.
AccountedUse read_sacct(const std::string& path, int gpus);

}  // namespace caravan::own
