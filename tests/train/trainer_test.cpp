#include "runtime/train/trainer.h"

#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>

#include "base/math.h"
#include "runtime/comm/thread_transport.h"
#include "runtime/kernels/cpu.h"

namespace caravan::train {
namespace {

using Weights = std::map<std::string, at::Tensor>;
constexpr Seconds kDeadline{60};

/// With a gradient far below AdamW's epsilon, the first update is rate x gradient / epsilon. So the change of the
/// weights shows the gradient's size, which the update otherwise hides.
constexpr double kTinyNorm = 1e-12;
constexpr Recipe kGradientShowing{
    .learning_rate = 1e4, .schedule = LrSchedule::Constant, .weight_decay = 0, .clip = kTinyNorm};

class Training : public testing::Test {
 protected:
  Training() {
    std::string text;
    for (int i = 0; i < 4000; ++i) text += static_cast<char>(mix(3, i));
    write_text(path_, text);
  }
  ~Training() override { std::filesystem::remove(path_); }

  /// Calls `body(trainer)` on each rank of a run from the seed.
  void on_ranks(int ranks, const layout::Layout& layout, const Recipe& recipe,
                const std::function<void(Trainer&)>& body) const {
    const model::Config config{Field::parse_json(R"({"model_type": "qwen3_moe", "vocab_size": 256, "hidden_size": 64,
        "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "num_experts": 4, "router_aux_loss_coef": 1,
        "num_experts_per_tok": 1, "moe_intermediate_size": 16, "initializer_range": 0.1})",
                                                 "test")};
    const model::Model model = model::read_model(config);
    const data::Dataset data({path_, {{path_}}, 256}, std::nullopt, {.seq = 32, .global_batch = 8});
    comm::run_on_threads(ranks, kDeadline, [&](comm::Transport& transport) {
      kernels::prepare_cpu(1);
      Backend backend(transport);
      Trainer trainer(backend, {model, nn::read_model_args(config, model, 32), {ranks, 32, 8}, layout, recipe, 64},
                      data);
      trainer.initialize();
      body(trainer);
    });
  }

  /// Every tensor's gradient in the first step, after `adjust` has changed the starting weights.
  Weights gradients(int ranks, const layout::Layout& layout, const std::function<void(Trainer&)>& adjust) const {
    std::mutex mutex;
    Weights result;
    on_ranks(ranks, layout, kGradientShowing, [&](Trainer& trainer) {
      adjust(trainer);
      Weights before = trainer.tensors_to_save();
      for (auto& [name, tensor] : before) tensor = tensor.clone();
      const double norm = trainer.step(1).gradient_norm;
      const Weights updated = trainer.tensors_to_save();
      const std::lock_guard lock(mutex);
      for (const auto& [name, after] : updated) result[name] = before[name].sub(after).mul(norm);
    });
    return result;
  }

  static void expect_equal(const Weights& actual, const Weights& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (const auto& [name, tensor] : expected) EXPECT_TRUE(actual.at(name).allclose(tensor, 1e-3, 1e-6)) << name;
  }

 private:
  std::string path_ = testing::TempDir() + "caravan-text-" + std::to_string(getpid());
};

TEST(Optimizer, ClipsAllStagesByOneGlobalNorm) {
  comm::run_on_threads(2, kDeadline, [](comm::Transport& transport) {
    const double own = transport.rank() == Rank(0) ? 3 : 4;
    // A gradient of g x epsilon moves its weight by g / (g + 1), which tells how far it was scaled.
    const nn::Bucket bucket{at::zeros({1}), at::zeros({1}).fill_(own)};
    PhaseClock clock;
    const Recipe recipe{.learning_rate = 1, .schedule = LrSchedule::Constant, .clip = 1e-8};
    Backend backend(transport);
    Optimizer optimizer(backend, {{bucket, backend.process_group({transport.rank()}, kUpdateCommunicator)}}, {}, recipe,
                        clock);
    const at::Tensor norm = optimizer.gradient_norm();
    EXPECT_DOUBLE_EQ(norm.item<double>(), 5);
    optimizer.step(1, norm);
    const double moved = -bucket.values.item<double>();
    EXPECT_NEAR(moved / (1 - moved), 0.2 * own, 1e-5);
  });
}

TEST_F(Training, ExpertGradientsDoNotScaleWithTheExpertDegree) {
  const auto unchanged = [](Trainer&) {};
  const Weights alone = gradients(1, {.micro_batch = 8}, unchanged);
  EXPECT_GT(alone.at("model.layers.0.mlp.experts.3.down_proj.weight").abs().max().item<double>(), 1e-4);
  expect_equal(gradients(2, {.ep = 2}, unchanged), alone);
  expect_equal(gradients(8, {.pp = 2, .ep = 2, .zero = 1}, unchanged), alone);
}

TEST(Optimizer, TheNormCountsEveryExpertUnderTensorParallelism) {
  // TP2 with EP2: one scalar that both ranks hold, whose halves sum to 1, and one expert scalar on each.
  comm::run_on_threads(2, kDeadline, [](comm::Transport& transport) {
    const auto scalar = [](double gradient) { return nn::Bucket{at::zeros({1}), at::zeros({1}).fill_(gradient)}; };
    Backend backend(transport);
    PhaseClock clock;
    Optimizer optimizer(backend,
                        {{scalar(0.5), backend.process_group({Rank(0), Rank(1)}, kUpdateCommunicator)},
                         {scalar(1), backend.process_group({transport.rank()}, kUpdateCommunicator)}},
                        {}, {}, clock);
    EXPECT_DOUBLE_EQ(optimizer.gradient_norm().item<double>(), std::sqrt(3));
  });
}

TEST_F(Training, NoGradientScalesWithTheTensorDegreeTheRoutersIncluded) {
  const auto unchanged = [](Trainer&) {};
  const Weights alone = gradients(1, {.micro_batch = 8}, unchanged);
  // With one expert for each token, and one sequence cut in two, the routers learn mostly from the balancing loss.
  EXPECT_GT(alone.at("model.layers.0.mlp.gate.weight").abs().max().item<double>(), 1e-3);
  expect_equal(gradients(2, {.tp = 2, .ep = 2, .sequence_parallel = true}, unchanged), alone);
  expect_equal(gradients(4, {.tp = 2, .etp = 2, .micro_batch = 2, .sequence_parallel = true}, unchanged), alone);
}

TEST_F(Training, ARankWhoseExpertsGetNoTokensStillJoinsEveryExchange) {
  // Experts 0 and 1 score x and -x, and the others 0, so one of the first two always wins.
  const auto favour_rank_0 = [](Trainer& trainer) {
    trainer.parameters().for_each_piece([](const nn::Piece& piece, const nn::Parameter&, const at::Tensor& values) {
      if (!piece.name.ends_with("mlp.gate.weight")) return;
      const at::Tensor rows = values.view(piece.shape);
      rows[1].copy_(rows[0].neg());
      rows.narrow(0, 2, 2).zero_();
    });
  };
  const Weights split = gradients(2, {.ep = 2}, favour_rank_0);
  EXPECT_EQ(split.at("model.layers.1.mlp.experts.2.up_proj.weight").abs().max().item<double>(), 0);
  expect_equal(split, gradients(1, {}, favour_rank_0));
}

TEST_F(Training, LaterStepsReuseTheFirstStepsBuffers) {
  kernels::release_all_idle_buffers();
  on_ranks(1, {.micro_batch = 8}, {.steps = 4}, [](Trainer& trainer) {
    const Bytes before = kernels::buffer_bytes_requested();
    trainer.step(1);
    const Bytes after_first = kernels::buffer_bytes_requested();
    for (int step = 2; step <= 4; ++step) trainer.step(step);
    EXPECT_GT(after_first, before);
    EXPECT_EQ(kernels::buffer_bytes_requested(), after_first);
  });
}

}  // namespace
}  // namespace caravan::train
