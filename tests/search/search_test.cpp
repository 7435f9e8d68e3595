#include "search/search.h"

#include "estimate/estimator.h"
#include "estimate/problems.h"
#include "search/enumerate.h"
#include "search/remedies.h"
#include "support.h"

namespace caravan::search {
namespace {

using estimate::problem;

TEST(Search, NoLegalLayoutBeatsItsBest) {
  const auto job = problem("mixtral-8x7b", {32, 4096, 64});
  const Ranking ranking = search(job, {}, 3);
  ASSERT_EQ(ranking.plans.size(), 3);
  EXPECT_TRUE(std::ranges::is_sorted(ranking.plans, {}, &estimate::Plan::step_time));
  const estimate::Estimator estimator(job);
  for (const layout::Layout& layout : enumerate(job, {}).layouts) {
    const estimate::Plan plan = estimator.estimate(layout);
    EXPECT_TRUE(!plan.fits() || plan.step_time >= ranking.plans[0].step_time);
  }
}

TEST(Search, KeepsWhatTheUserFixed) {
  const Ranking ranking = search(problem("mixtral-8x7b", {32, 4096, 64}), {.pp = 8}, 50);
  for (const estimate::Plan& plan : ranking.plans) EXPECT_EQ(plan.layout.pp, 8);
  EXPECT_REFUSED(search(problem("mixtral-8x7b", {32, 4096, 64}), {.pp = 5}, 1), "--pp 5 does not divide");
}

TEST(Remedies, ReallyFit) {
  auto job = problem("qwen3-235b-a22b", {8, 4096, 256});
  ASSERT_FALSE(search(job, {}, 1).plans[0].fits());
  const std::vector<Remedy> remedies = find_remedies(job);
  ASSERT_FALSE(remedies.empty());
  job.job = remedies[0].job;
  EXPECT_TRUE(estimate::Estimator(job).estimate(remedies[0].plan.layout).fits());
}

}  // namespace
}  // namespace caravan::search
