#include "model/totals.h"

#include "model/config.h"
#include "support.h"

namespace caravan::model {
namespace {

Model from_json(std::string_view text) { return read_model({Field::parse_json(text, "config.json"), "m", ""}); }

TEST(Totals, PresetsHaveTheParametersThatTransformersCounts) {
  const std::pair<const char*, std::int64_t> counts[] = {
      {"deepseek-v3", 671'026'404'352},  {"llama-3.1-8b", 8'030'261'248},     {"llama-3.1-405b", 405'853'388'800},
      {"mixtral-8x7b", 46'702'792'704},  {"mixtral-8x22b", 140'620'634'112},  {"qwen3-0.6b", 596'049'920},
      {"qwen3-30b-a3b", 30'532'122'624}, {"qwen3-235b-a22b", 235'093'634'560}};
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

TEST(Config, RefusesWhatCannotBeAModel) {
  EXPECT_REFUSED(from_json(R"({"model_type": "bert"})"), "unknown model_type 'bert'");
  EXPECT_REFUSED(from_json("{}"), "model_type is missing");
  EXPECT_REFUSED(from_json(R"({"model_type": "llama", "num_hidden_layers": 1e9})"), "num_hidden_layers");
  EXPECT_REFUSED(from_json(R"({"model_type": "llama", "num_key_value_heads": 5})"), "must divide the 32");
  EXPECT_REFUSED(from_json(R"({"model_type": "mixtral", "num_experts_per_tok": 9})"), "from 8 experts");
  EXPECT_REFUSED(from_json(R"({"model_type": "mixtral", "num_local_experts": 65536, "hidden_size": 1048576,
                               "intermediate_size": 1048576, "head_dim": 64})"),
                 "more than 1e15 parameters");
  EXPECT_REFUSED(load_model("deepsek-v3"), "did you mean 'deepseek-v3'");
}

}  // namespace
}  // namespace caravan::model
