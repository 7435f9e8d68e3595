#pragma once

#include <vector>

#include "alltoall/hop_plan.h"

namespace caravan::alltoall {

/// One member's part in a hop plan.
struct Itinerary {
  /// What one member has for another.
  struct Block {
    int source = 0;
    int destination = 0;
  };
  struct Message {
    int peer = 0;
    /// Indices into `blocks`. Both ends list them in the same order, in which those of one source stand together.
    std::vector<int> blocks;
  };
  /// Each member starts with its neighbour, so that none is everyone's first target. It has no message for itself.
  struct Hop {
    std::vector<Message> sends;
    std::vector<Message> receives;
  };

  /// All that start here, end here or pass through. None comes twice.
  std::vector<Block> blocks;
  std::vector<Hop> hops;
};

Itinerary itinerary_of(const HopPlan& plan, int member);

}  // namespace caravan::alltoall
