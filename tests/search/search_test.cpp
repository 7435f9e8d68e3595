#include "search/search.h"

#include <rapidcheck.h>

#include "estimate/estimator.h"
#include "estimate/problems.h"
#include "framework/rules.h"
#include "layout/settings.h"
#include "search/remedies.h"
#include "support.h"

namespace caravan::search {
namespace {

using estimate::problem;

layout::LayoutChoices typed(std::string_view flags) {
  layout::LayoutChoices choices;
  Settings(choices).parse_flags(flags, "layout");
  return choices;
}

TEST(Search, PruningNeverChangesTheAnswer) {
  rc::detail::TestParams params = rc::detail::configuration().testParams;
  params.maxSuccess = 40;
  const auto pick = [](auto... values) { return *rc::gen::resize(100, rc::gen::element(values...)); };
  const auto property = [&] {
    const int gpus = pick(1, 2, 4, 6, 16);
    auto job = problem(pick("tiny-moe", "qwen3-0.6b", "mixtral-8x7b", "deepseek-v3", "gpt-oss-20b"),
                       {gpus, 1024, gpus * pick(1, 3, 71)}, pick("dgx-h100", "frontier", "pcie-l40s"),
                       pick("generic", "megatron", "torchtitan", "nanotron", "deepspeed"));
    job.model.layers.resize(std::min(pick(2, 4, 7), job.model.layer_count()));
    job.cluster.accelerator.memory = pick(4, 12, 80) * kGiB;
    job.software.routing = pick(framework::Routing::Balanced, framework::Routing::Dropless);
    const auto layouts = [&](Mode mode) {
      std::vector<std::string> flags;
      for (const estimate::Plan& plan : search(job, typed("--etp 1"), 3, mode).plans) {
        RC_ASSERT(!framework::Rulebook(job.job, job.model, job.software.framework).broken_by(plan.layout));
        flags.push_back(as_flags(plan.layout));
      }
      return flags;
    };
    RC_ASSERT(layouts(Mode::Pruned) == layouts(Mode::Exhaustive));
  };
  EXPECT_TRUE(rc::detail::checkTestable(property, rc::detail::TestMetadata{}, params).is<rc::detail::SuccessResult>());
}

TEST(Search, BoundsHoldWhenRecomputingIsQuickerThanOffloading) {
  const auto job = problem("llama-2-70b", {32, 8192, 64}, "dgx-a100-40g");
  const layout::LayoutChoices fixed = typed("--tp 1 --cp 2 --pp 1 --micro-batch 1");
  EXPECT_EQ(search(job, fixed, 3).plans.back().layout, search(job, fixed, 3, Mode::Exhaustive).plans.back().layout);
}

/// The best of every split of the layers over four stages.
Seconds best_by_brute_force(const estimate::Problem& job) {
  const int layers = job.model.layer_count();
  const estimate::Estimator estimator(job);
  Seconds best(INFINITY);
  for (int a = 0; a <= layers; ++a) {
    for (int b = 1; a + b < layers; ++b) {
      for (int c = 1; a + b + c <= layers; ++c) {
        const estimate::Plan plan = estimator.estimate({.pp = 4, .layers_per_chunk = {a, b, c, layers - a - b - c}});
        if (plan.fits()) best = std::min(best, plan.step_time);
      }
    }
  }
  return best;
}

const layout::LayoutChoices kFourStages = typed("--tp 1 --cp 1 --pp 4 --micro-batch 1 --offload none --schedule 1f1b");

TEST(Balance, MovesLayersAwayFromTheLoss) {
  auto job = problem("qwen3-8b", {4, 2048, 64});
  job.model.layers.resize(12);
  const estimate::Plan plan = search(job, kFourStages, 1).plans[0];
  EXPECT_LT(plan.stages.back().layers, 3);
  EXPECT_LT(plan.step_time, 0.9 * estimate::plan_for(job, {.pp = 4}).step_time);
  EXPECT_LT(plan.step_time, 1.02 * best_by_brute_force(job));
}

TEST(Balance, RecomputesOnlyAsManyLayersAsMemoryDemands) {
  auto job = problem("llama-3.1-8b", {4, 8192, 64});
  job.software.framework.rules.recompute = {layout::Recompute::None, layout::Recompute::Full};
  job.cluster.accelerator.memory = 56 * kGiB;
  const estimate::Plan plan = search(job, kFourStages, 1).plans[0];
  ASSERT_TRUE(plan.fits());
  EXPECT_GT(plan.recomputed_per_chunk().front(), plan.recomputed_per_chunk().back());
  EXPECT_LT(plan.step_time, 0.95 * estimate::plan_for(job, {.pp = 4, .recompute = layout::Recompute::Full}).step_time);
  EXPECT_EQ(plan.step_time, estimate::plan_for(job, plan.layout).step_time);
}

TEST(Search, KeepsWhatTheUserFixed) {
  const Ranking ranking = search(problem("mixtral-8x7b", {32, 4096, 64}), typed("--pp 8"), 50);
  for (const estimate::Plan& plan : ranking.plans) EXPECT_EQ(plan.layout.pp, 8);
  EXPECT_REFUSED(search(problem("mixtral-8x7b", {32, 4096, 64}), typed("--pp 5"), 1), "--pp 5 does not divide");
}

TEST(Search, NamesTheRuleThatNoChoiceCouldMend) {
  const auto job = problem("qwen3-30b-a3b", {64, 4096, 8});
  EXPECT_REFUSED(search(job, typed("--layers-per-chunk 12,12,12,11"), 1), "sums to 47");
  EXPECT_REFUSED(search(job, typed("--pp 4 --vpp 20"), 1), "too many stages");
  EXPECT_REFUSED(search(job, typed("--cp 2 --order tp-pp-dp"), 1), "needs --cp 1");
}

TEST(Search, NoFixedZeroStageBeatsTheOpenSearch) {
  const auto job = problem("llama-3.1-70b", {32, 8192, 64}, "dgx-a100-40g", "megatron");
  const Seconds best = search(job, typed("--tp 8"), 1).plans[0].step_time;
  for (int zero = 0; zero <= 3; ++zero) {
    const estimate::Plan plan = search(job, typed(fmt::format("--tp 8 --zero {}", zero)), 1).plans[0];
    EXPECT_TRUE(!plan.fits() || plan.step_time >= best) << zero;
  }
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
