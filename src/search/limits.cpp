#include "search/limits.h"

#include <algorithm>

#include "estimate/evidence.h"

namespace caravan::search {

double default_headroom(const estimate::Problem& problem) {
  constexpr double kLeast = 0.05;
  // Few measurements of memory have experts.
  constexpr double kExperts = 1.5;
  constexpr double kMost = 0.5;
  if (problem.lessons && problem.lessons->knows_memory) return kLeast;
  const double error = problem.software.framework.footprint.uncertainty * (problem.model.experts() > 0 ? kExperts : 1);
  return std::clamp(error / (1 + error), kLeast, kMost);
}

bool is_within_limits(const estimate::Problem& problem, const layout::Layout& layout) {
  const estimate::Limits& limits = problem.limits;
  return (!limits.measured_only || resembles_measured_runs(problem, layout)) &&
         (limits.launch == nullptr || !limits.launch(problem, layout));
}

}  // namespace caravan::search
