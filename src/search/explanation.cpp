#include "search/explanation.h"

#include <cmath>

#include "base/names.h"

namespace caravan::search {

bool ties(const estimate::Plan& best, const estimate::Plan& other) {
  if (!best.fits() || !other.fits()) return false;
  double differing = 0;
  for (const auto phase : all_values<schedule::Phase>())
    differing += std::abs((other.phases[phase] - best.phases[phase]).value());
  const estimate::Plan& faster = other.step_time < best.step_time ? other : best;
  const estimate::Plan& slower = &faster == &best ? other : best;
  if (slower.slowest_likely <= faster.slowest_likely) return true;
  const double error = faster.slowest_likely / faster.step_time - 1;
  return std::abs((other.step_time - best.step_time).value()) <=
         kTieFloor * faster.step_time.value() + error * differing;
}

Explanation explain(const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                    const layout::LayoutChoices& fixed, Effort effort) {
  const estimate::Plan& best = plans.front();
  Explanation explanation{.bottleneck = find_bottleneck(problem, best), .effort = effort};
  for (int i = 1; i < std::ssize(plans); ++i) {
    if (ties(best, plans[i])) explanation.ties.push_back(i);
  }
  if (best.fits()) explanation.what_ifs = estimate_what_ifs(problem, plans, fixed, effort);
  return explanation;
}

}  // namespace caravan::search
