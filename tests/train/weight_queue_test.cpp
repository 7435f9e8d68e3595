#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "kernels/cpu.h"
#include "nn/stage.h"

namespace caravan::nn {
namespace {

using When = WeightQueue::When;
using Gradients = std::map<std::string, at::Tensor>;

struct Outcome {
  Gradients before_run;
  Gradients after_run;
};

Gradients copy_gradients(const Parameters& parameters) {
  Gradients copies;
  parameters.for_each_piece([&](const Piece& piece, Sharing sharing, const at::Tensor& values) {
    const at::Tensor& all = parameters.bucket(sharing).gradients;
    copies[piece.name] = all.narrow(0, values.storage_offset(), values.numel()).clone();
  });
  return copies;
}

/// Two micro-batches through one queue, so that waiting work must survive another pass.
Outcome two_passes(When when, kernels::Path path, layout::Recompute recompute) {
  const model::Config config{Field::parse_json(R"({"model_type": "qwen3_moe", "vocab_size": 256, "hidden_size": 32,
      "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "num_experts": 2, "attention_bias": true,
      "num_experts_per_tok": 2, "moe_intermediate_size": 16, "intermediate_size": 24, "mlp_only_layers": [0]})",
                                               "test")};
  const model::Model model = model::read_model(config);
  const Settings settings = read_settings(config, model, 16);
  const auto placement = routing::Placement::in_order(model.experts(), 1);
  Parameters parameters;
  const Segment stage = build_stage(
      {.model = model, .settings = settings, .parameters = parameters, .path = path, .seq = 16, .placement = placement},
      {0, 2}, recompute);
  parameters.allocate();
  initialize(parameters, 0, 0.1);

  Tally tally{at::zeros({}, at::kDouble), at::zeros({}, at::kDouble)};
  WeightQueue queue(when);
  for (const int first : {0, 50}) {
    const at::Tensor tokens = at::arange(first, first + 16, at::kLong);
    Flow flow;
    stage(flow, {tokens, tokens.add(1), 0, &tally})(flow, queue);
  }
  const Gradients before_run = copy_gradients(parameters);
  queue.run();
  return {before_run, copy_gradients(parameters)};
}

TEST(WeightQueue, DeferringAddsNothingEarlyAndTheSameInTheEnd) {
  kernels::prepare_cpu(1);
  for (const auto path : {kernels::Path::Plain, kernels::Path::Tuned}) {
    for (const auto recompute : {layout::Recompute::None, layout::Recompute::Full}) {
      const Outcome by_segment = two_passes(When::AfterSegment, path, recompute);
      const Outcome deferred = two_passes(When::Later, path, recompute);
      for (const auto& [name, expected] : two_passes(When::AtOnce, path, recompute).before_run) {
        EXPECT_TRUE(by_segment.before_run.at(name).equal(expected)) << name;
        EXPECT_TRUE(deferred.after_run.at(name).equal(expected)) << name;
        const bool bypasses_queue = name.ends_with("norm.weight") || name == "lm_head.weight";
        EXPECT_EQ(deferred.before_run.at(name).any().item<bool>(), bypasses_queue) << name;
      }
    }
  }
}

}  // namespace
}  // namespace caravan::nn
