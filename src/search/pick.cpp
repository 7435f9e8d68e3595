#include "search/pick.h"

#include <algorithm>
#include <cmath>

#include "estimate/evidence.h"
#include "search/explanation.h"

namespace caravan::search {
namespace {

using estimate::Plan;
using Plans = std::vector<Plan>;

/// How many of the fastest plans may take the lead.
constexpr int kCandidates = 5;
/// More of the memory than this to spare makes a plan no safer.
constexpr double kAmpleRoom = 0.2;

/// Those that tie with the fastest and resemble measured runs, if there are any; or else all that tie.
Plans candidates(const estimate::Problem& problem, const layout::LayoutChoices& fixed, const Plans& ranked) {
  const Plan& fastest = ranked.front();
  Plans tied(ranked.begin(), ranked.begin() + std::min<std::ptrdiff_t>(kCandidates, std::ssize(ranked)));
  const auto drop_slower = [&](Plans& plans) {
    std::erase_if(plans, [&](const Plan& plan) { return !ties(fastest, plan); });
  };
  drop_slower(tied);
  Plans measured = tied;
  std::erase_if(measured, [&](const Plan& plan) { return !resembles_measured_runs(problem, plan.layout); });
  if (measured.empty()) {
    estimate::Problem narrowed = problem;
    narrowed.limits.measured_only = true;
    measured = search_within(narrowed, fixed, kCandidates, fastest.slowest_likely).plans;
    drop_slower(measured);
  }
  return measured.empty() ? tied : measured;
}

}  // namespace

Ranking rank_for_launch(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top, Mode mode) {
  Plans plans = search(problem, fixed, std::max(top, kCandidates), mode).plans;
  if (!plans.empty() && plans.front().fits()) {
    Plans tied = candidates(problem, fixed, plans);
    const Seconds slowest = tied.front().step_time * (1 + kTieFloor);
    std::erase_if(tied, [&](const Plan& plan) { return plan.step_time > slowest; });
    const Bytes ample = kAmpleRoom * problem.cluster.accelerator.memory;
    Plan pick = std::ranges::max(tied, {}, [&](const Plan& plan) { return std::min(plan.headroom, ample); });
    std::erase_if(plans, [&](const Plan& plan) { return plan.layout == pick.layout; });
    plans.insert(plans.begin(), std::move(pick));
  }
  plans.resize(std::min<std::size_t>(plans.size(), top));
  return {plans};
}

std::optional<Plan> measured_alternative(const estimate::Problem& problem, const layout::LayoutChoices& fixed,
                                         const Plan& best) {
  if (!best.fits() || resembles_measured_runs(problem, best.layout)) return std::nullopt;
  estimate::Problem narrowed = problem;
  narrowed.limits.measured_only = true;
  return fastest_within(narrowed, fixed, Seconds(INFINITY));
}

}  // namespace caravan::search
