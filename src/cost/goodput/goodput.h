#pragma once

#include <limits>
#include <optional>

#include "base/units.h"

namespace caravan::goodput {

/// What holds up a run. Interruptions come at random, and independently of each other.
struct Hazards {
  /// Of the whole job, in a second. A failure comes without warning, and undoes the work since the last checkpoint.
  double failure_rate = 0;
  /// From an interruption until training goes on: finding the fault, starting, and loading the checkpoint.
  Seconds restart_time;
  /// For which a checkpoint holds up training.
  Seconds checkpoint_time;
  /// Between checkpoints; left out, the best.
  std::optional<Seconds> interval;

  /// Spot capacity: how often in a second the job loses it, and for how long it then waits, unbilled.
  double preemption_rate = 0;
  Seconds capacity_wait;
  /// With a notice at least as long as a checkpoint, a preemption undoes no work.
  Seconds notice;

  /// A queue ends the job after `time_limit`. It saves first, and waits, unbilled, for its next turn.
  std::optional<Seconds> time_limit;
  Seconds queue_wait;

  /// The best interval is at least this long, since a checkpoint falls between steps.
  Seconds step{1};
};

struct Progress {
  /// From start to end, expected. Infinite if the run would never end.
  Seconds duration;
  /// The part of that for which the nodes are held, and paid for.
  Seconds held;
  /// Its standard deviation.
  Seconds spread;
  Seconds interval;
  /// The work over the duration.
  double goodput = 0;
  /// Expected counts.
  double failures = 0;
  double preemptions = 0;
  /// In the queue; 1 without a time limit.
  double turns = 1;
  /// With the work, these make up `held`.
  Seconds saving;
  Seconds lost_work;
  Seconds restarting;

  bool ends() const { return duration.value() < std::numeric_limits<double>::infinity(); }
};

/// `work` is the time of all steps, undisturbed. The first start and the saving of the finished model do not count.
Progress expect_progress(Seconds work, const Hazards& hazards);

/// From failures in 1,000 node-days.
inline double failure_rate(double per_thousand_node_days, int nodes) { return per_thousand_node_days * nodes / 86.4e6; }

}  // namespace caravan::goodput
