#pragma once

#include <optional>
#include <string>

#include "estimate/plan.h"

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
};

}  // namespace caravan::search
