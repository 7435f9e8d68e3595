// What must hold of the best plan of any search.
#include "estimate/laws.h"

#include <gtest/gtest.h>

#include "estimate/estimator.h"
#include "search/search.h"

namespace caravan::laws {
namespace {

using estimate::Estimator;
using estimate::Plan;
using estimate::Problem;

/// Half of the searches keep the degrees of one layout, or else a few layouts would win them all.
layout::LayoutChoices any_choices(const layout::Layout& layout) {
  using layout::Layout;
  layout::LayoutChoices choices;
  if (draw(2) == 0) return choices.set(&Layout::etp, 1);
  for (const auto degree : {&Layout::tp, &Layout::cp, &Layout::pp, &Layout::ep, &Layout::etp, &Layout::micro_batch})
    choices.set(degree, layout.*degree);
  return choices.set(&Layout::sequence_parallel, layout.sequence_parallel);
}

/// A pipeline's layers are balanced on a linear model of the step, which may deal them less well on a better cluster.
bool is_balanced(const layout::Layout& layout) {
  return layout.pp > 1 && !(layout.layers_per_chunk.empty() && layout.recomputed_per_chunk.empty());
}

void require_no_worse(cluster::Cluster (*improved)(cluster::Cluster)) {
  Problem problem = any_problem();
  const layout::Layout layout = any_layout(problem);
  tighten_memory(problem, layout);
  const layout::LayoutChoices fixed = any_choices(layout);
  const Plan before = search::search(problem, fixed, 1).plans.front();
  const cluster::Cluster better = improved(problem.cluster);
  if (gives_up_dedup(problem, better, before.layout)) return;
  problem.cluster = better;
  const Plan after = search::search(problem, fixed, 1).plans.front();
  const std::string change = as_flags(before.layout) + " became " + as_flags(after.layout);
  if (before.fits()) require_equal(after.shortfall().value(), 0, change);
  if (!is_balanced(before.layout)) {
    require_ordered(after.shortfall().value(), before.shortfall().value(), change);
    if (before.fits()) require_ordered(after.step_time.value(), before.step_time.value(), change);
  }
  require_equal(Estimator(problem).estimate(after.layout).step_time.value(), after.step_time.value(), "priced again");
}

TEST(SearchLaws, AFasterLinkNeverSlowsTheBestPlan) {
  EXPECT_TRUE(holds(40, [] { require_no_worse(with_a_faster_link); }));
}

TEST(SearchLaws, MoreMemoryNeverLosesOrSlowsTheBestPlan) {
  EXPECT_TRUE(holds(40, [] { require_no_worse(with_more_memory); }));
}

}  // namespace
}  // namespace caravan::laws
