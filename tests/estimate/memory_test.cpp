#include "estimate/estimator.h"
#include "estimate/problems.h"
#include "support.h"

namespace caravan::estimate {
namespace {

using layout::Layout;
using layout::Offload;

StageMemory first_stage(const Problem& problem, const Layout& layout) {
  return plan_for(problem, layout).stages[0].memory;
}

Problem megatron(const std::string& model, layout::Job job) { return problem(model, job, "dgx-h100", "megatron"); }

TEST(Memory, StateShardsOverTheRanksThatHoldCopies) {
  const auto state = [](int gpus) {
    return first_stage(megatron("mixtral-8x7b", {gpus, 4096, 64}), {.ep = 8, .zero = 1}).state() / kGiB;
  };
  EXPECT_NEAR(state(8), 105.7, 0.05);
  EXPECT_NEAR(state(64), 48.6, 0.05);
}

TEST(Memory, BytesPerParameterAreThoseThatEachFrameworkDocuments) {
  const auto bytes = [](const char* framework, int zero, cluster::Precision precision = cluster::Precision::Bf16) {
    Problem job = problem("llama-3.1-8b", {8, 4096, 8}, "dgx-h100", framework);
    job.software.precision = precision;
    return first_stage(job, {.zero = zero}).state().value() / 8'030'261'248;
  };
  EXPECT_DOUBLE_EQ(bytes("megatron", 0), 18);
  EXPECT_DOUBLE_EQ(bytes("megatron", 1), 6 + 12.0 / 8);
  EXPECT_DOUBLE_EQ(bytes("megatron", 1, cluster::Precision::Fp16), 4 + 16.0 / 8);
  EXPECT_DOUBLE_EQ(bytes("megatron", 1, cluster::Precision::Fp32), 8 + 8.0 / 8);
  EXPECT_DOUBLE_EQ(bytes("deepspeed", 1), 4 + 12.0 / 8);
  EXPECT_DOUBLE_EQ(bytes("deepspeed", 2), 2 + 14.0 / 8);
  EXPECT_DOUBLE_EQ(bytes("deepspeed", 3), 16.0 / 8);
  EXPECT_DOUBLE_EQ(bytes("torchtitan", 3), 16.0 / 8);
}

TEST(Memory, ExpertParallelismDoesNotShrinkActivations) {
  Problem job = problem("mixtral-8x7b", {8, 4096, 8});
  job.software.routing = framework::Routing::Balanced;
  EXPECT_EQ(first_stage(job, {.ep = 8}).activations, first_stage(job, {}).activations);
  EXPECT_EQ(plan_for(job, {.ep = 8}).routing->routed_tokens, 8192);
  EXPECT_EQ(plan_for(job, {}).routing->routed_tokens, 8192);
}

TEST(Memory, OffloadedZero3NeedsFarMoreThanItsState) {
  const Layout layout{.zero = 3, .offload = Offload::Optimizer};
  const StageMemory memory = first_stage(problem("llama-2-7b", {4, 2048, 4}, "dgx-h100", "deepspeed"), layout);
  EXPECT_EQ(memory.optimizer, Bytes(0));
  EXPECT_NEAR(memory.host.value(), 6.738e9 * 14 / 4, 1e7);
  EXPECT_GE(memory.buffers, Bytes(2e9));
  EXPECT_GT(memory.gathered, Bytes(0));
  EXPECT_GT(memory.allocated(), 2 * memory.state());
}

TEST(Memory, WhatIsOffloadedMustFitOnTheHost) {
  const Plan plan = plan_for(problem("llama-3.1-8b", {1, 512, 1}, "rtx4090"), {.offload = Offload::Optimizer});
  EXPECT_NEAR(plan.host_headroom.value(), (64 * kGiB).value() - 12 * 8'030'261'248.0, 1);
  EXPECT_FALSE(plan.fits());
}

TEST(Memory, MoreGpusHalveOnlyWhatIsSharded) {
  const StageMemory two = first_stage(problem("llama-2-7b", {2, 2048, 8}), {.zero = 2});
  const StageMemory four = first_stage(problem("llama-2-7b", {4, 2048, 8}), {.zero = 2});
  EXPECT_EQ(four.optimizer, two.optimizer / 2);
  EXPECT_EQ(four.gradients, two.gradients / 2);
  EXPECT_EQ(four.weights, two.weights);
  EXPECT_EQ(four.activations, two.activations);
}

TEST(Memory, LogitsLieOnTheLastStageAndShrinkWithChunks) {
  Problem job = problem("qwen3-8b", {2, 8192, 2});
  job.software.framework.footprint.logit = Bytes(2 + 4);
  const Plan whole = plan_for(job, {.pp = 2});
  EXPECT_EQ(whole.stages[0].memory.logits, Bytes(0));
  EXPECT_NEAR(whole.stages[1].memory.logits / kGiB, 2.32 + 4.64, 0.01);
  job.software.loss_chunks = 8;
  EXPECT_EQ(plan_for(job, {.pp = 2}).stages[1].memory.logits, whole.stages[1].memory.logits / 8);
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

TEST(Memory, ThePlanStopsFittingAtTheSkewThatItReports) {
  Problem job = megatron("mixtral-8x7b", {64, 4096, 64});
  job.cluster.accelerator.memory = 110 * kGiB;
  const Layout layout{.ep = 8, .zero = 1};
  const RoutingMargin margin = plan_for(job, layout).routing.value();
  EXPECT_EQ(margin.routed_tokens * margin.worst_skew, 32768);
  for (const auto& [factor, fits] : {std::pair{0.97, true}, {1.03, false}}) {
    job.software.routing_skew = margin.skew_limit.value() * factor;
    EXPECT_EQ(plan_for(job, layout).fits(), fits);
  }
}

TEST(Memory, AnAllocationJustUnderTheCardsSizeDoesNotFit) {
  Problem job = megatron("llama-3.1-8b", {8, 4096, 8});
  job.cluster.accelerator.memory = first_stage(job, {.zero = 1}).allocated() * 80 / 78;
  EXPECT_FALSE(plan_for(job, {.zero = 1}).fits());
}

TEST(Memory, TensorParallelismReplicatesNorms) {
  const double norms = 65 * 4096;
  const StageMemory memory = first_stage(megatron("llama-3.1-8b", {8, 4096, 8}), {.tp = 8, .sequence_parallel = true});
  EXPECT_DOUBLE_EQ(memory.weights.value(), 2 * ((8'030'261'248 - norms) / 8 + norms));
}

// Korthikanti et al., arXiv 2205.05198, table 2: bytes for each layer, in units of sequence x batch x hidden size.
TEST(Memory, ActivationsFollowThePublishedClosedForms) {
  const auto each_layer = [](const Layout& layout) {
    const auto saved = [&](int layers) {
      Problem job = megatron("gpt3-175b", {8, 2048, 1});
      job.software.attention = framework::AttentionKernel::Eager;
      job.model.layers.resize(layers);
      return first_stage(job, layout).activations.value();
    };
    return (saved(2) - saved(1)) / (2048 * 12288);
  };
  const double scores = 5.0 * 96 * 2048 / 12288;
  EXPECT_NEAR(each_layer({.tp = 8}), 10 + (24 + scores) / 8, 1e-9);
  EXPECT_NEAR(each_layer({.tp = 8, .sequence_parallel = true}), (34 + scores) / 8, 1e-9);
  EXPECT_NEAR(each_layer({.tp = 8, .recompute = layout::Recompute::Selective, .sequence_parallel = true}), 34.0 / 8,
              1e-9);
  EXPECT_NEAR(each_layer({.tp = 8, .recompute = layout::Recompute::Full}), 2, 1e-9);
}

TEST(Memory, LoraTrainsOnlyItsAdapters) {
  Problem job = problem("llama-3.1-8b", {1, 2048, 1});
  job.software.method = framework::Method::Lora;
  job.software.lora_rank = 8;
  job.software.lora_targets = {"q_proj", "v_proj"};
  const StageMemory lora = first_stage(job, {});
  EXPECT_DOUBLE_EQ(lora.optimizer.value(), 12.0 * 32 * 8 * (4096 + 4096 + 4096 + 1024));
  job.software.method = framework::Method::Qlora;
  EXPECT_LT(first_stage(job, {}).weights, 0.4 * lora.weights);
}

}  // namespace
}  // namespace caravan::estimate
