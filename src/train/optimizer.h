#pragma once

#include <vector>

#include "comm/group.h"
#include "nn/parameters.h"
#include "train/phase_clock.h"
#include "train/recipe.h"

namespace caravan::train {

/// A bucket, and the ranks that hold copies of it.
struct Replicated {
  nn::Bucket bucket;
  comm::Group copies;
};

/// AdamW over a whole job: it sums gradients over their copies, clips them by one global norm, and updates.
class Optimizer {
 public:
  /// With `sharded` (ZeRO-1), each copy keeps the moments of its own shard alone.
  Optimizer(std::vector<Replicated> buckets, comm::Group world, bool sharded, const Recipe& recipe, PhaseClock& clock);

  /// Returns the norm before clipping, the same on every rank. If it is not finite, nothing is updated.
  double step(int step);

 private:
  struct State : Replicated {
    /// The part that this rank updates.
    comm::Shard owned;
    at::Tensor mean;
    at::Tensor variance;
  };

  double reduce_gradients();
  void update(const State& state, int step, double gradient_scale) const;

  std::vector<State> states_;
  comm::Group world_;
  bool sharded_;
  Recipe recipe_;
  PhaseClock& clock_;
};

}  // namespace caravan::train
