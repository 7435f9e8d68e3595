#include "estimate/evidence.h"

#include <algorithm>
#include <cmath>

namespace caravan::estimate {

bool resembles_measured_runs(const Problem& problem, const layout::Layout& layout) {
  const framework::Framework& framework = problem.software.framework;
  const framework::Evidence& evidence = framework.evidence;
  // A probe measures Caravan's own trainer, whatever the layout.
  if (framework.design.hop_plans) return true;
  // Nobody has published context parallelism with fewer tokens on a rank.
  constexpr int kFewestContextTokens = 4096;
  if (layout.cp > 1 && problem.job.seq / layout.cp < kFewestContextTokens) return false;
  const bool could_spread_experts = problem.job.gpus > 1 && problem.model.experts() > 0 &&
                                    std::ranges::count(framework.rules.axes, framework::Axis::Ep) > 0;
  return std::ranges::count(evidence.zero_stages, layout.zero) > 0 &&
         std::ranges::count(evidence.schedules, layout.schedule) > 0 && layout.offload == layout::Offload::None &&
         layout.shard_degree == 0 && (layout.ep > 1 || !could_spread_experts);
}

/// It grows with the share of the step that is not plain compute, with experts, and with what no run has shown. Those
/// last figures are assumed: with experts, FSDP has been measured at anything from the speed of EP to half of it.
double likely_error(const Problem& problem, const Plan& plan) {
  using schedule::Phase;
  constexpr double kExperts = 1.5;
  constexpr double kUnprovenHardware = 0.2;
  const double unproven_layout = problem.model.experts() > 0 ? 0.35 : 0.15;
  const Seconds compute = plan.phases[Phase::Forward] + plan.phases[Phase::Backward];
  const double known = problem.software.framework.speed.uncertainty * (2 - compute / plan.step_time) *
                       (problem.model.experts() > 0 ? kExperts : 1);
  const bool backed = problem.cluster.backed() && problem.software.precision != cluster::Precision::Nvfp4;
  return std::exp(std::hypot(known, backed ? 0 : kUnprovenHardware,
                             resembles_measured_runs(problem, plan.layout) ? 0 : unproven_layout));
}

}  // namespace caravan::estimate
