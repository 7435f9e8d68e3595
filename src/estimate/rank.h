#pragma once

#include "estimate/cost.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

// What follows from all the chunks of one pipeline rank together.
namespace caravan::estimate {

/// The end of a step, after the last backward pass.
struct Update {
  /// Until every gradient is summed.
  Seconds reduce;
  Seconds optimizer;
  /// To and from the host.
  Seconds offload;
  /// Until every copy has the new weights.
  Seconds gather;

  Seconds after_norm() const { return optimizer + offload + gather; }
};

Update estimate_update(const Problem& problem, const layout::Layout& layout, const Cost& rank);

/// `held` is how many micro-batches' worth of the rank's saved activations it holds at the peak.
StageMemory estimate_memory(const Problem& problem, const layout::Layout& layout, const Cost& rank, double held);

/// By how much the rank's total memory grows if its experts' tokens double.
Bytes routed_memory(const Problem& problem, const Cost& rank, double held);

}  // namespace caravan::estimate
