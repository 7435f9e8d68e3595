#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"
#include "schedule/schedule.h"

namespace caravan::plan {

enum class Activity { Forward, Backward, Input, Weight, GradientSync, Optimizer, Offload, Gather, Overhead };
constexpr auto names(Activity /*tag*/) {
  return std::to_array<std::string_view>({"forward", "backward", "input gradients", "weight gradients", "gradient sync",
                                          "optimizer", "offload", "weight gather", "host, stragglers and data"});
}

struct Event {
  Activity activity = Activity::Forward;
  Seconds start;
  Seconds end;
  /// For a pass.
  std::optional<schedule::Action> action;
};

/// A predicted or measured step from start to end, for the page and the trace to draw.
struct Step {
  /// By pipeline rank, in order. Of two passes that run together, the longer is first.
  std::vector<std::vector<Event>> ranks;
  Seconds end;
  int micro_batches = 0;
  /// Says so if the step has more micro-batches than these; otherwise empty.
  std::string cut;
};

/// How many passes one rank runs for each micro-batch.
int passes_per_micro_batch(const layout::Layout& layout);

/// With at most that many micro-batches, unless the pipeline needs more to fill.
Step predict_step(const estimate::Problem& problem, const estimate::Plan& plan, int most_micro_batches);

/// The last step of a run.
struct LastStep {
  schedule::MeasuredStep measured;
  /// Up to when every rank was ready for another; zero if the step failed.
  Seconds time;

  Seconds end() const;
};

/// If it has more micro-batches than that, only the passes of the first ones.
Step measured_step(const LastStep& last, int most_micro_batches);

}  // namespace caravan::plan
