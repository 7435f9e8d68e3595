#pragma once

#include <optional>
#include <string>

#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::search {

/// "all-to-all", "pipeline wait"
std::string phase_label(schedule::Phase phase);

/// The forward and backward passes and the optimizer: what one GPU alone would have to do as well.
bool is_compute(schedule::Phase phase);

/// The name of the outermost level that a phase's traffic crosses; empty if it has none.
std::string link_crossed(const estimate::Problem& problem, const layout::Layout& layout, schedule::Phase phase);

/// The largest loss of a step beyond plain compute, and the stages that limit its time and its memory.
struct Bottleneck {
  /// Nothing if the loss is recomputation, which is part of the backward phase.
  std::optional<schedule::Phase> phase;
  Seconds time;
  std::string link;
  int slowest_stage = 0;
  /// The time for which that stage is busy, over the mean of the stages.
  double imbalance = 1;
  int fullest_stage = 0;
};

Bottleneck find_bottleneck(const estimate::Problem& problem, const estimate::Plan& plan);

}  // namespace caravan::search
