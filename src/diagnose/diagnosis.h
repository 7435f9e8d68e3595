#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/measurement.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::diagnose {

/// A run beside its prediction.
struct Comparison {
  estimate::Problem problem;
  estimate::Plan predicted;
  /// By the same convention as the prediction's.
  double mfu = 0;
  /// With attention counted as if it had no causal mask.
  double unmasked_mfu = 0;
  bool within_range = false;
  /// Measured less predicted.
  Seconds unexplained;
  /// The fastest layout that fits, if it is predicted to be clearly faster than the run's.
  std::optional<estimate::Plan> better;

  /// Of the better layout's throughput over the run's, both as predicted.
  double gain() const { return better ? predicted.step_time / better->step_time - 1 : 0; }
};

/// The layout must be legal.
Comparison compare(const estimate::Problem& problem, const layout::Layout& layout, Seconds step_time);

/// What stands out in a run and its likely causes, one sentence each.
std::vector<std::string> findings(const Measurement& measured, const std::optional<Comparison>& comparison);

}  // namespace caravan::diagnose
