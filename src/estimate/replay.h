#pragma once

#include <vector>

#include "base/units.h"
#include "schedule/schedule.h"

namespace caravan::estimate {

/// One chunk's part in one micro-batch.
struct ChunkLoad {
  Seconds forward;
  Seconds backward;
  /// The part of `backward` that can be put off.
  Seconds weight_gradients;
  /// To the next chunk, and the same back.
  Seconds transfer;
  /// Held from the forward pass to the backward pass.
  Bytes saved;
};

struct RankOutcome {
  /// When its last action ends.
  Seconds finish;
  Bytes peak_saved;
  int peak_in_flight = 0;
};

using schedule::Span;

/// Plays a schedule against the clock: an action starts once its rank is free and its input has arrived.
std::vector<RankOutcome> replay(const schedule::Schedule& schedule, const std::vector<ChunkLoad>& chunks,
                                std::vector<Span>* spans = nullptr);

}  // namespace caravan::estimate
