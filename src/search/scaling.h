#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::search {

/// The best plan at one size of a job.
struct ScalePoint {
  int gpus = 0;
  /// Nothing if no layout of this size is legal and fits.
  std::optional<estimate::Plan> plan;
  /// Tokens per second and GPU, over those of the smallest size that fits.
  double efficiency = 0;
  /// Why it fell from the size before, or why there is no plan; empty if it held.
  std::string cause;
  /// Some layout of this size can run, given enough memory.
  bool legal = true;
};

/// The problem's job on each of `sizes` GPUs, which increase. The global batch stays as it is.
std::vector<ScalePoint> scale(const estimate::Problem& problem, const layout::LayoutChoices& fixed,
                              const std::vector<int>& sizes);

/// The largest size that fits, or else the largest with a legal layout, or else the largest.
int size_to_rank(const std::vector<ScalePoint>& points);

}  // namespace caravan::search
