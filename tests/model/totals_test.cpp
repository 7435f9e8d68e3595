#include "model/totals.h"

#include "model/from_text.h"
#include "support.h"

namespace caravan::model {
namespace {

TEST(Totals, PresetsHaveTheParametersThatTransformersCounts) {
  const std::pair<const char*, std::int64_t> counts[] = {
      {"deepseek-v3", 671'026'404'352},  {"llama-3.1-8b", 8'030'261'248},      {"llama-3.1-405b", 405'853'388'800},
      {"mixtral-8x7b", 46'702'792'704},  {"mixtral-8x22b", 140'620'634'112},   {"qwen3-0.6b", 596'049'920},
      {"qwen3-30b-a3b", 30'532'122'624}, {"qwen3-235b-a22b", 235'093'634'560}, {"gpt3-175b", 174'615'846'912},
      {"llama-2-7b", 6'738'415'616},     {"llama-2-70b", 68'976'648'192},      {"deepseek-v2", 235'741'434'880},
      {"olmoe-1b-7b", 6'919'161'856},    {"kimi-k2", 1'026'408'209'408},       {"gpt-oss-20b", 20'914'757'184},
      {"gpt-oss-120b", 116'829'156'672}, {"llama-4-scout", 107'769'861'120},   {"llama-4-maverick", 400'711'848'960},
      {"glm-5", 743'911'199'232},        {"minimax-m2.5", 228'689'748'992},    {"qwen3.5-35b-a3b", 34'660'610'688}};
  for (const auto& [name, count] : counts) EXPECT_EQ(count_parameters(load_model(name)).total, count) << name;
  EXPECT_EQ(count_parameters(load_model("mixtral-8x7b")).routed, 45'097'156'608);
}

TEST(Totals, FlopsFollowTheNamedConvention) {
  const Model llama = load_model("llama-3.1-8b");
  EXPECT_EQ(training_flops_per_token(llama, 8192).value(), 51'470'401'536);
  EXPECT_EQ(training_flops_per_token(llama, 8192, Masking::Unmasked).value(), 57'912'852'480);
  EXPECT_NEAR(training_flops_per_token(load_model("qwen3-30b-a3b"), 8192, Masking::Unmasked).value(), 37.58e9, 0.01e9);
}

TEST(Totals, KvCacheCountsGroupedAndLatentKeys) {
  EXPECT_EQ(kv_cache_per_token(load_model("llama-3.1-8b")).value(), 32 * 2 * 8 * 128 * 2);
  EXPECT_EQ(kv_cache_per_token(load_model("deepseek-v3")).value(), 61 * (512 + 64) * 2);
}

TEST(Totals, KvCacheFollowsWhatEachKindOfLayerKeeps) {
  const auto values = [](const Model& model) { return kv_cache_per_token(model).value() / 2; };
  EXPECT_EQ(values(load_model("qwen3.5-35b-a3b")), 10 * 2 * 2 * 256);
  EXPECT_EQ(values(load_model("glm-5")), 78 * (512 + 64 + 128));
  EXPECT_EQ(values(from_json(R"({"model_type": "nemotron_h", "hybrid_override_pattern": "M*ME*-"})")), 2 * 2 * 8 * 128);
  EXPECT_EQ(values(from_json(R"({"model_type": "gemma4_text", "num_kv_shared_layers": 18})")),
            2 * 4 * (10 * 256 + 2 * 512));
  EXPECT_EQ(
      values(from_json(R"({"model_type": "deepseek_v4", "num_hidden_layers": 3, "compress_ratios": [0, 4, 128]})")),
      3 * 512 + (512 + 128) / 4 + 512 / 128);
}

TEST(Totals, AWindowLowersFlopsOnlyOnceItFills) {
  const Model sliding = from_json(R"({"model_type": "mistral", "sliding_window": 1024})");
  const Model full = from_json(R"({"model_type": "mistral", "sliding_window": null})");
  const auto saved = [&](int seq) {
    return (training_flops_per_token(full, seq, Masking::Unmasked) -
            training_flops_per_token(sliding, seq, Masking::Unmasked))
        .value();
  };
  EXPECT_EQ(saved(1024), 0);
  EXPECT_EQ(saved(8192), 12.0 * 32 * 4096 * (8192 - 1024));
}

TEST(Totals, ExpertsHaveTheirOwnWidthAndOnlyTheChosenAreActive) {
  const ParameterCount count = count_parameters(load_model("deepseek-v3"));
  constexpr std::int64_t kExpert = 3LL * 7168 * 2048;
  EXPECT_EQ(count.routed, 58 * 256 * kExpert);
  EXPECT_EQ(count.total - count.active, 58 * (256 - 8) * kExpert);
}

TEST(Totals, APredictorIsALayerAndAMergeThatBorrowsTheHead) {
  const Model with = from_json(R"({"model_type": "deepseek_v3", "num_nextn_predict_layers": 1})");
  const Model deeper = from_json(R"({"model_type": "deepseek_v3", "num_hidden_layers": 62})");
  const std::int64_t layer = count_parameters(deeper).total - count_parameters(with).total;
  EXPECT_EQ(count_mtp_parameters(with).total, layer + 2 * 7168 * 7168 + 3 * 7168);
  EXPECT_EQ(count_mtp_parameters(deeper).total, 0);
}

}  // namespace
}  // namespace caravan::model
