#include "search/search.h"

#include <algorithm>

#include "base/error.h"
#include "estimate/estimator.h"
#include "search/enumerate.h"

namespace caravan::search {
namespace {

using estimate::Plan;

bool better(const Plan& a, const Plan& b) {
  if (a.fits() != b.fits()) return a.fits();
  if (a.fits()) return a.step_time != b.step_time ? a.step_time < b.step_time : a.headroom > b.headroom;
  return a.shortfall() != b.shortfall() ? a.shortfall() < b.shortfall() : a.step_time < b.step_time;
}

}  // namespace

Ranking search(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top) {
  const Candidates candidates = enumerate(problem, fixed);
  if (candidates.layouts.empty()) throw InputError("no layout is possible: {}", candidates.obstacle);

  const estimate::Estimator estimator(problem);
  Ranking ranking{.legal = static_cast<int>(candidates.layouts.size())};
  std::vector<Plan>& plans = ranking.plans;
  for (const layout::Layout& layout : candidates.layouts) {
    Plan plan = estimator.estimate(layout);
    ranking.fitting += plan.fits() ? 1 : 0;
    const auto place = std::upper_bound(plans.begin(), plans.end(), plan, better);
    plans.insert(place, std::move(plan));
    if (std::ssize(plans) > top) plans.pop_back();
  }
  if (ranking.fitting > 0) std::erase_if(plans, [](const Plan& plan) { return !plan.fits(); });
  return ranking;
}

}  // namespace caravan::search
