#include "estimate/estimator.h"

#include "estimate/problems.h"
#include "support.h"

namespace caravan::estimate {
namespace {

using layout::Recompute;
using schedule::Phase;

TEST(Estimator, AVeryLongStepRunsAtThePaceOfItsSlowestStage) {
  const auto step = [](int batch) { return plan_for(problem("qwen3-8b", {4, 1024, batch}), {.pp = 4}).step_time; };
  // The first two are replayed whole.
  const Seconds each = (step(48) - step(24)) / 24;
  EXPECT_NEAR(step(100'000) / (step(48) + each * (100'000 - 48)), 1, 1e-6);
}

TEST(Estimator, PhasesSumToTheStep) {
  const Plan plan = plan_for(problem("deepseek-v3", {512, 4096, 1024}), {.pp = 8, .ep = 32, .zero = 1});
  EXPECT_NEAR(plan.phases.total() / plan.step_time, 1, 1e-9);
}

TEST(Estimator, TheAllToAllSlowsOnceItLeavesTheNode) {
  const Problem frontier = problem("qwen3-30b-a3b", {64, 4096, 64}, "frontier", "deepspeed");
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

TEST(Estimator, DataParallelismAcrossNodesPaysForTheNetwork) {
  Problem job = problem("llama-3.1-70b", {16, 4096, 2});
  job.software.overlap = false;
  const layout::Layout layout{.tp = 8, .sequence_parallel = true};
  const Plan fast = plan_for(job, layout);
  job.cluster.links.back().bandwidth = job.cluster.links.back().bandwidth / 10;
  const Plan slow = plan_for(job, layout);
  EXPECT_NEAR(slow.phases[Phase::GradientSync] / fast.phases[Phase::GradientSync], 10, 0.1);
  EXPECT_EQ(slow.phases[Phase::TensorParallel], fast.phases[Phase::TensorParallel]);
}

TEST(Estimator, EachSettingMovesTheStepTheRightWay) {
  const auto step = [](const char* model, const layout::Layout& layout, auto change) {
    Problem job = problem(model, {16, 8192, 64}, "dgx-h100", "megatron");
    const Seconds before = plan_for(job, layout).step_time;
    change(job.software);
    return plan_for(job, layout).step_time / before;
  };
  const layout::Layout dense{.tp = 2, .cp = 2, .zero = 1, .sequence_parallel = true};
  EXPECT_LT(step("qwen3-8b", dense, [](auto& s) { s.precision = cluster::Precision::Fp8; }), 0.9);
  EXPECT_LT(step("qwen3-8b", {.zero = 1}, [](auto& s) { s.method = framework::Method::Lora; }), 1);
  EXPECT_GT(step("qwen3-8b", dense, [](auto& s) { s.attention = framework::AttentionKernel::Eager; }), 1.2);
  EXPECT_GT(step("qwen3-8b", dense, [](auto& s) { s.overlap = false; }), 1.02);
  EXPECT_LT(step("qwen3-30b-a3b", {.ep = 16}, [](auto& s) { s.routing = framework::Routing::Balanced; }), 0.95);
}

TEST(Estimator, MegatronCannotHideTheAllToAllOfRecomputedExperts) {
  Problem job = problem("qwen3-30b-a3b", {16, 4096, 64}, "dgx-h100", "megatron");
  job.software.selective = framework::Selective::FeedForward;
  const auto exchange = [&](Recompute recompute) {
    return plan_for(job, {.ep = 16, .recompute = recompute}).phases[Phase::AllToAll];
  };
  EXPECT_DOUBLE_EQ(exchange(Recompute::Selective).value(), exchange(Recompute::Full).value());
}

TEST(Estimator, SlowStorageSetsThePace) {
  Problem job = problem("qwen3-0.6b", {8, 4096, 64});
  job.cluster.storage_bandwidth = Bandwidth(1e9);
  EXPECT_EQ(plan_for(job, {}).phases[Phase::Data], Seconds(0));
  job.cluster.storage_bandwidth = Bandwidth(1e5);
  EXPECT_DOUBLE_EQ(plan_for(job, {}).step_time.value(), 64 * 4096 * 4 / 1e5);
}

TEST(Estimator, TheRangeIsWiderOnHardwareThatNoRunBacks) {
  const auto width = [](const char* cluster) {
    const Plan plan = plan_for(problem("qwen3-8b", {8, 4096, 64}, cluster), {.zero = 1});
    return plan.slowest_likely / plan.fastest_likely;
  };
  EXPECT_GT(width("pcie-l40s"), 1.1 * width("dgx-h100"));
}

TEST(Estimator, EveryLayerIsPlacedUnderInterleaving) {
  for (const int vpp : {2, 3, 5}) {
    const Plan plan = plan_for(problem("llama-3.1-70b", {16, 4096, 32}),
                               {.pp = 16, .vpp = vpp, .schedule = layout::ScheduleKind::Interleaved});
    int layers = 0;
    for (const Stage& stage : plan.stages) layers += stage.layers;
    EXPECT_EQ(layers, 80);
    EXPECT_EQ(std::ssize(plan.layers_per_chunk), 16 * vpp);
  }
}

}  // namespace
}  // namespace caravan::estimate
