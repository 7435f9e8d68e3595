#pragma once

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "schedule/phases.h"

namespace caravan::estimate {

/// Parameters on one GPU, before ZeRO shards them.
struct LocalParameters {
  double trained = 0;
  /// Under LoRA, the weights that are not trained.
  Bytes frozen;

  LocalParameters& add(const LocalParameters& other, double times) {
    trained += other.trained * times;
    frozen += other.frozen * times;
    return *this;
  }
};

/// What a run of operations costs one GPU for one micro-batch.
struct Cost {
  schedule::PhaseTimes forward;
  schedule::PhaseTimes backward;
  /// The part of the backward pass that no other chunk waits for.
  Seconds weight_gradients;
  /// The host's time to issue the forward pass: what has the same shapes each time, and what follows the routing.
  Seconds issue;
  Seconds routed_issue;
  Bytes saved;
  /// The part of `saved` and `workspace` that grows with the tokens that the experts receive.
  Bytes routed_saved;
  Bytes routed_workspace;
  /// Moved to the host between the passes.
  Bytes offloaded;
  /// The most that is needed at any one moment beyond what is saved.
  Bytes workspace;
  Bytes logits;
  LocalParameters dense;
  LocalParameters expert;
  /// The weights of the largest layer, in the precision that they are used in.
  Bytes largest_dense;
  Bytes largest_expert;

  Seconds work() const { return forward.total() + backward.total(); }

  /// What each of `ranks` would have on average, taking each peak to be on just one of them.
  Cost spread_over(int ranks) const {
    Cost mean = Cost().add(*this, 1.0 / ranks);
    for (const auto peak : kPeaks) mean.*peak = this->*peak / ranks;
    return mean;
  }

  /// Appends `times` runs of `other`.
  Cost& add(const Cost& other, double times = 1) {
    if (times == 0) return *this;
    forward.add(other.forward, times);
    backward.add(other.backward, times);
    weight_gradients += other.weight_gradients * times;
    issue += other.issue * times;
    routed_issue += other.routed_issue * times;
    saved += other.saved * times;
    routed_saved += other.routed_saved * times;
    offloaded += other.offloaded * times;
    dense.add(other.dense, times);
    expert.add(other.expert, times);
#pragma GCC unroll 8
    for (const auto peak : kPeaks) this->*peak = std::max(this->*peak, other.*peak);
    return *this;
  }

 private:
  /// These do not add up.
  static constexpr Bytes Cost::*kPeaks[] = {&Cost::workspace, &Cost::routed_workspace, &Cost::logits,
                                            &Cost::largest_dense, &Cost::largest_expert};
};

/// What remains of `communication` when `share` of it hides behind `compute`, as far as that lasts.
/// Only the `hideable` part of it can.
inline Seconds exposed(Seconds communication, Seconds compute, double share, double hideable = 1) {
  return communication - share * std::min(hideable * communication, compute);
}

}  // namespace caravan::estimate
