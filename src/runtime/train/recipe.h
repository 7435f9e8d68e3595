#pragma once

#include <cstdint>
#include <optional>

#include "framework/trainer_choices.h"
#include "runtime/kernels/path.h"

namespace caravan::train {

using framework::LrSchedule;

/// How to train, whatever the layout.
struct Recipe {
  int steps = 1;
  double learning_rate = 1e-3;
  LrSchedule schedule = LrSchedule::Cosine;
  int warmup = 0;
  double weight_decay = 0.1;
  /// 0 for no clipping.
  double clip = 1;
  std::uint64_t seed = 0;
  kernels::Path path = kernels::Path::Tuned;

  /// The step after which the schedule was changed, and that step's share of the peak rate.
  struct Anchor {
    int step = 0;
    double share = 1;
  };
  std::optional<Anchor> anchor;

  /// Steps count from 1. The rate rises linearly over the warm-up. Then cosine falls to a tenth at the last step,
  /// and wsd holds until the last fifth of the steps and falls linearly to a tenth.
  double rate_at(int step) const;
  /// Makes the rate go on from where `earlier` had it at `step`: up to the peak if the warm-up ends later, and
  /// otherwise down the rest of this schedule.
  void continue_from(Recipe earlier, int step);
  /// A short trial that becomes a long run would otherwise spend all of it at the decayed rate. For such a run, this is
  /// the end of a second warm-up, which is slow enough to raise the rate by less than a tenth in any step.
  std::optional<int> warmup_after_trial(const Recipe& earlier, int step) const;
};

}  // namespace caravan::train
