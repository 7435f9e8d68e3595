#pragma once

#include <vector>

#include "base/units.h"
#include "layout/layout.h"
#include "schedule/phases.h"

namespace caravan::estimate {

/// The peak memory of one GPU of a pipeline rank.
struct StageMemory {
  /// Weights, gradients and optimizer state.
  Bytes state;
  /// Saved for the backward pass, over all micro-batches in flight.
  Bytes activations;
  /// Lives within one pass: logits, gradients of activations, a recomputed layer.
  Bytes workspace;
  /// Held by the allocator but not in use.
  Bytes slack;
  /// Held outside the allocator.
  Bytes runtime;

  Bytes allocated() const { return state + activations + workspace; }
  Bytes reserved() const { return allocated() + slack; }
  Bytes total() const { return reserved() + runtime; }
};

struct Stage {
  int layers = 0;
  /// The most micro-batches whose activations it holds at once.
  int in_flight = 0;
  StageMemory memory;
};

/// A layout with its predicted cost.
struct Plan {
  layout::Layout layout;
  /// One for each pipeline rank.
  std::vector<Stage> stages;
  Seconds step_time;
  /// The mean over the pipeline ranks. They sum to the step time.
  schedule::PhaseTimes phases;
  double tokens_per_s = 0;
  /// Causal model FLOPs, without recomputation, over the dense peak of the precision.
  double mfu = 0;
  /// What the fullest GPU has to spare; negative if the plan does not fit.
  Bytes headroom;

  bool fits() const { return headroom >= Bytes(0); }
  /// The largest value of `figure` over the stages.
  Bytes peak(Bytes (StageMemory::*figure)() const) const {
    Bytes most;
    for (const Stage& stage : stages) most = std::max(most, (stage.memory.*figure)());
    return most;
  }
};

}  // namespace caravan::estimate
