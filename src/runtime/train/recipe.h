#pragma once

#include <cstdint>
#include <optional>

#include "framework/software.h"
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

  /// The share of the peak that the rate falls to.
  double floor = 0.1;
  /// How many steps the fall takes.
  std::optional<int> decay_steps;

  /// Muon is for the projections inside layers, and leaves the rest to AdamW.
  framework::Optimizer optimizer = framework::Optimizer::AdamW;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double momentum = 0.95;
  /// Those that the optimizer's state had seen before step 1.
  std::int64_t earlier_updates = 0;

  bool uses_muon() const { return optimizer == framework::Optimizer::Muon; }

  /// The step after which the schedule was changed, and that step's share of the peak rate.
  struct Anchor {
    int step = 0;
    double share = 1;
  };
  std::optional<Anchor> anchor;

  /// Steps count from 1. The rate rises linearly over the warm-up. Then cosine falls to the floor, by default at the
  /// last step; and wsd holds, and falls linearly in the last steps, by default a fifth of them.
  double rate_at(int step) const;
  /// Makes the rate go on from where `earlier` had it at `step`: up to the peak if the warm-up ends later, and
  /// otherwise down the rest of this schedule.
  void continue_from(Recipe earlier, int step);
  /// A short trial that becomes a long run would otherwise spend all of it at the decayed rate. For such a run, this is
  /// the end of a second warm-up, which is slow enough to raise the rate by less than a tenth in any step.
  std::optional<int> warmup_after_trial(const Recipe& earlier, int step) const;
};

}  // namespace caravan::train
