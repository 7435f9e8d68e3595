#include "model/operations.h"

#include <algorithm>

#include "model/from_text.h"
#include "support.h"

namespace caravan::model {
namespace {

template <typename Work>
std::vector<Work> works(const Operations& operations) {
  std::vector<Work> found;
  for (const Operation& operation : operations) {
    if (const auto* work = std::get_if<Work>(&operation.work)) found.push_back(*work);
  }
  return found;
}

Operations last_layer(const Model& model) { return layer_operations(model, model.layers.back()); }

/// Tests every pair of a query and an earlier token against the mask.
double counted_keys(const CoreAttention& core, int seq) {
  std::int64_t keys = 0;
  for (int query = 0; query < seq; ++query) {
    std::int64_t tokens = 0;
    std::int64_t summaries = 0;
    for (int key = 0; key <= query; ++key) {
      const bool in_chunk = core.chunk == 0 || key / core.chunk == query / core.chunk;
      const bool in_window = core.window > 0 ? query - key < core.window : core.stride == 0;
      tokens += in_chunk && in_window ? 1 : 0;
      summaries += core.stride > 0 && (key + 1) % core.stride == 0 ? 1 : 0;
    }
    std::int64_t& candidates = core.stride > 0 ? summaries : tokens;
    if (core.selected > 0) candidates = std::min(candidates, core.selected);
    keys += tokens + summaries;
  }
  return static_cast<double>(keys) / seq;
}

TEST(Operations, KeysPerQueryAgreeWithTheMaskToWithinTheDiagonal) {
  const CoreAttention masks[] = {{},
                                 {.window = 128},
                                 {.chunk = 300},
                                 {.selected = 200},
                                 {.stride = 4},
                                 {.window = 128, .stride = 32},
                                 {.window = 128, .stride = 4, .selected = 64}};
  for (const CoreAttention& mask : masks) {
    for (const int seq : {100, 600, 1000})
      EXPECT_NEAR(keys_per_query(mask, seq, Masking::Causal), counted_keys(mask, seq), 0.51) << seq;
  }
}

TEST(Operations, TensorParallelismGathersAndScattersAsMegatronDoes) {
  const auto collectives = [](const Model& model, const Layer& layer) {
    std::string order;
    for (const Matmul& matmul : works<Matmul>(layer_operations(model, layer))) {
      if (matmul.split == Split::Output && !matmul.shares_input) order += 'G';
      if (matmul.split == Split::Input) order += 'S';
    }
    return order;
  };
  const std::pair<const char*, const char*> expected[] = {
      {"llama", "GSGS"},         {"qwen3_next", "GSGSGS"},      {"deepseek_v2", "GGSGSGS"}, {"deepseek_v4", "GSGSGS"},
      {"kimi_linear", "GGGSGS"}, {"muse_glimmer_text", "GSGS"}, {"nemotron_h", "GS"}};
  for (const auto& [family, order] : expected) {
    const Model model = from_json(fmt::format(R"({{"model_type": "{}"}})", family));
    EXPECT_EQ(collectives(model, model.layers.front()), order) << family;
  }
}

TEST(Operations, FusedProductsKeepTheUsualProjectionNames) {
  std::vector<std::string_view> names;
  for (const Matmul& matmul : works<Matmul>(last_layer(load_model("gpt3-175b")))) {
    for (const Projection& part : matmul.projections) names.push_back(part.name);
  }
  EXPECT_THAT(names, testing::ElementsAre("q_proj", "k_proj", "v_proj", "o_proj", "up_proj", "down_proj"));
}

TEST(Operations, DropoutAppearsOnlyWithAProbability) {
  const auto dropouts = [](const Model& model) {
    const Operations layer = last_layer(model);
    return std::pair(works<CoreAttention>(layer).front().dropout,
                     std::ranges::count(works<MemoryBound>(layer), MemoryBound::Kind::Dropout, &MemoryBound::kind));
  };
  EXPECT_THAT(dropouts(from_json(R"({"model_type": "gpt2"})")), testing::Pair(true, 2));
  EXPECT_THAT(dropouts(from_json(R"({"model_type": "gpt2", "resid_pdrop": 0})")), testing::Pair(true, 0));
  EXPECT_THAT(dropouts(from_json(R"({"model_type": "gpt2", "attn_pdrop": 0})")), testing::Pair(false, 2));
}

TEST(Operations, LatentExpertsExchangeTheLatent) {
  const Model model =
      from_json(R"({"model_type": "nemotron_h", "hybrid_override_pattern": "E", "moe_latent_size": 96})");
  EXPECT_EQ(works<Exchange>(last_layer(model)).front().width, 96);
}

}  // namespace
}  // namespace caravan::model
