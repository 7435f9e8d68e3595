#pragma once

#include <deque>
#include <memory>

#include "runtime/nn/segment.h"

// A micro-batch's passes through a chunk, as lists of steps, so that the executor can run two of them in turns.
namespace caravan::train {

struct Step {
  std::function<void()> work;
  /// Set if it communicates.
  std::optional<schedule::Phase> traffic;
};
using Steps = std::deque<Step>;

/// One micro-batch in one chunk, from its forward pass until its last weight gradient.
struct Visit {
  nn::MicroBatch batch;
  /// The input of a pass, and afterwards its output.
  nn::Flow flow;
  nn::WeightQueue later;
  // By unit: each segment's backward pass, and the input of those that are recomputed.
  std::vector<std::vector<nn::Backward>> tapes;
  std::vector<nn::Flow> inputs;
};

/// Each is called with a unit's id, and with whether the pass adds to its gradients.
struct UnitHooks {
  /// Before a pass reads the unit's weights.
  std::function<void(int, bool)> enter;
  /// When it has no more use for them. In a backward pass it is called from the visit's queue.
  std::function<void(int, bool)> leave;
};

Steps forward_steps(const nn::Chunk& chunk, const std::shared_ptr<Visit>& visit, const UnitHooks& hooks);
Steps backward_steps(const nn::Chunk& chunk, const std::shared_ptr<Visit>& visit, const UnitHooks& hooks);

}  // namespace caravan::train
