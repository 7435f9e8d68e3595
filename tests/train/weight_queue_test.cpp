#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "runtime/kernels/cpu.h"
#include "runtime/nn/chunk.h"
#include "runtime/nn/expert_bank.h"
#include "runtime/train/passes.h"

namespace caravan::nn {
namespace {

using Gradients = std::map<std::string, at::Tensor>;

struct Outcome {
  Gradients before_run;
  Gradients after_run;
};

Gradients copy_gradients(const Parameters& parameters) {
  Gradients copies;
  parameters.for_each_piece([&](const Piece& piece, const Parameter& parameter, const at::Tensor& /*values*/) {
    copies[piece.name] = parameter.gradient.clone();
  });
  return copies;
}

/// Two micro-batches, so that waiting work must survive another pass.
Outcome two_passes(bool deferred, kernels::Path path, layout::Recompute recompute) {
  const model::Config config{Field::parse_json(R"({"model_type": "qwen3_moe", "vocab_size": 256, "hidden_size": 32,
      "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "num_experts": 2, "attention_bias": true,
      "num_experts_per_tok": 2, "moe_intermediate_size": 16, "intermediate_size": 24, "mlp_only_layers": [0]})",
                                               "test")};
  const model::Model model = model::read_model(config);
  const ModelArgs model_args = read_model_args(config, model, 16);
  Parameters parameters;
  std::deque<ExpertBank> banks;
  const Chunk chunk = build_chunk(
      {.model = model, .model_args = model_args, .parameters = parameters, .banks = banks, .path = path, .seq = 16},
      {true, {0, 2}, true}, recompute, 2);
  parameters.allocate(at::kCPU, at::kFloat, [](Sharing) { return 1; });
  parameters.for_each_piece([](const Piece& piece, const Parameter& parameter, const at::Tensor& values) {
    occupy(values);
    occupy(parameter.gradient);
    values.copy_(draw(piece, 0, 0.1));
  });
  const train::UnitHooks hooks{[](int, bool) {}, [](int, bool) {}};

  Tally tally{at::zeros({}, at::kDouble), at::zeros({}, at::kDouble)};
  std::vector<std::shared_ptr<train::Visit>> visits;
  for (const int first : {0, 50}) {
    const at::Tensor tokens = at::arange(first, first + 16, at::kLong);
    const auto visit = visits.emplace_back(std::make_shared<train::Visit>(
        train::Visit{{.tokens_T = tokens, .targets_T = tokens.add(1), .token_weight = 1.0 / 16, .tally = &tally}}));
    for (const train::Step& step : forward_steps(chunk, visit, hooks)) step.work();
    for (const train::Step& step : backward_steps(chunk, visit, hooks)) {
      step.work();
      if (!deferred) visit->later.run();
    }
  }
  const Gradients before_run = copy_gradients(parameters);
  for (const auto& visit : visits) visit->later.run();
  return {before_run, copy_gradients(parameters)};
}

TEST(WeightQueue, DeferringAddsNothingEarlyAndTheSameInTheEnd) {
  kernels::prepare_cpu(1);
  for (const auto path : {kernels::Path::Plain, kernels::Path::Tuned}) {
    for (const auto recompute : all_values<layout::Recompute>()) {
      const Outcome deferred = two_passes(true, path, recompute);
      for (const auto& [name, expected] : two_passes(false, path, recompute).before_run) {
        EXPECT_TRUE(deferred.after_run.at(name).equal(expected)) << name;
        const bool bypasses_queue = name.ends_with("norm.weight") || name == "lm_head.weight";
        EXPECT_EQ(deferred.before_run.at(name).any().item<bool>(), bypasses_queue) << name;
      }
    }
  }
}

}  // namespace
}  // namespace caravan::nn
