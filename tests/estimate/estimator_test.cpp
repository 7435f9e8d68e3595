#include "estimate/estimator.h"

#include <rapidcheck.h>

#include "estimate/problems.h"
#include "estimate/replay.h"
#include "schedule/generators.h"
#include "support.h"

namespace caravan::estimate {
namespace {

using layout::Recompute;
using schedule::Phase;

Plan plan_for(const Problem& problem, const layout::Layout& layout) { return Estimator(problem).estimate(layout); }

TEST(Replay, OneForwardOneBackwardMatchesItsClosedForm) {
  EXPECT_TRUE(rc::check([] {
    const int p = *rc::gen::inRange(1, 12);
    const int m = *rc::gen::inRange(1, 30);
    const StageLoad load{.forward = Seconds(1), .backward = Seconds(2), .saved = Bytes(10)};
    const auto outcomes = replay(schedule::one_forward_one_backward(p, m), std::vector(p, load));
    RC_ASSERT(outcomes[0].finish.value() == 3.0 * (m + p - 1));
    for (int i = 0; i < p; ++i) RC_ASSERT(outcomes[i].peak_saved.value() == 10.0 * std::min(m, p - i));
  }));
}

TEST(Estimator, AVeryLongStepRunsAtThePaceOfItsSlowestStage) {
  const auto step = [](int batch) { return plan_for(problem("qwen3-8b", {4, 1024, batch}), {.pp = 4}).step_time; };
  // The first two are replayed whole.
  const Seconds each = (step(128) - step(64)) / 64;
  EXPECT_NEAR(step(100'000) / (step(64) + each * (100'000 - 64)), 1, 1e-9);
}

TEST(Estimator, PhasesSumToTheStep) {
  const Plan plan = plan_for(problem("deepseek-v3", {512, 4096, 1024}), {.pp = 8, .ep = 32, .zero = 1});
  EXPECT_NEAR(plan.phases.total() / plan.step_time, 1, 1e-9);
}

TEST(Estimator, TheAllToAllSlowsOnceItLeavesTheNode) {
  const Problem frontier = problem("qwen3-30b-a3b", {64, 4096, 64}, "frontier");
  EXPECT_GT(plan_for(frontier, {.ep = 16}).phases[Phase::AllToAll],
            3 * plan_for(frontier, {.ep = 8}).phases[Phase::AllToAll]);
  EXPECT_EQ(plan_for(frontier, {}).phases[Phase::AllToAll], Seconds(0));
}

TEST(Estimator, FewRowsPerExpertCostMore) {
  const Problem job = problem("deepseek-v3", {64, 1024, 64});
  EXPECT_GT(plan_for(job, {.ep = 1}).phases[Phase::Forward], 2 * plan_for(job, {.ep = 64}).phases[Phase::Forward]);
}

TEST(Estimator, RecomputationTradesTimeForMemory) {
  const Problem job = problem("llama-3.1-8b", {8, 4096, 8});
  const Plan none = plan_for(job, {});
  const Plan selective = plan_for(job, {.recompute = Recompute::Selective});
  const Plan full = plan_for(job, {.recompute = Recompute::Full});
  EXPECT_LT(selective.stages[0].memory.activations, none.stages[0].memory.activations);
  EXPECT_LT(full.stages[0].memory.activations, selective.stages[0].memory.activations);
  EXPECT_LT(none.step_time, full.step_time);
  EXPECT_LT(full.mfu, none.mfu);
}

TEST(Memory, StateShardsOverTheRanksThatHoldCopies) {
  const auto state = [](int gpus) {
    return plan_for(problem("mixtral-8x7b", {gpus, 4096, 64}), {.ep = 8, .zero = 1}).stages[0].memory.state() / kGiB;
  };
  EXPECT_NEAR(state(8), 105.7, 0.05);
  EXPECT_NEAR(state(64), 48.6, 0.05);
}

TEST(Memory, ExpertParallelismDoesNotShrinkActivations) {
  const Problem job = problem("mixtral-8x7b", {8, 4096, 8});
  EXPECT_EQ(plan_for(job, {.ep = 8}).stages[0].memory.activations, plan_for(job, {}).stages[0].memory.activations);
}

TEST(Memory, EarlyStagesHoldMoreMicroBatches) {
  const auto in_flight = [](int batch) {
    std::vector<int> counts;
    const Plan plan = plan_for(problem("qwen3-8b", {4, 4096, batch}), {.pp = 4});
    for (const Stage& stage : plan.stages) counts.push_back(stage.in_flight);
    return counts;
  };
  EXPECT_THAT(in_flight(8), testing::ElementsAre(4, 3, 2, 1));
  EXPECT_THAT(in_flight(2), testing::ElementsAre(2, 2, 2, 1));
}

}  // namespace
}  // namespace caravan::estimate
