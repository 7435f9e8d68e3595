#pragma once

#include <vector>

#include "cluster/accelerator.h"

// From measured times to the curves of an accelerator.
namespace caravan::cluster {

struct GemmSample {
  GemmShape shape;
  Seconds time;
};

struct GemmFit {
  /// The rate that ever larger GEMMs tend to.
  FlopRate limit;
  double edge = 0;
  double depth = 0;
};

/// Least squares on the relative error, with no term below zero. `launch` is taken as known.
GemmFit fit_gemm_curve(const std::vector<GemmSample>& samples, Seconds launch);

}  // namespace caravan::cluster
