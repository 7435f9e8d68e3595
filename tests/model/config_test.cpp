#include "model/from_text.h"
#include "support.h"

namespace caravan::model {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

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

TEST(Config, RefusesLayersThatItCannotTellApart) {
  EXPECT_REFUSED(from_json(R"({"model_type": "gemma2", "layer_types": ["full_attention"]})"), "has 26 layers");
  EXPECT_REFUSED(from_json(R"({"model_type": "qwen3_next", "num_hidden_layers": 1, "layer_types": ["conv"]})"),
                 "layer_types[0] is 'conv'");
  EXPECT_REFUSED(from_json(R"({"model_type": "nemotron_h", "hybrid_override_pattern": "MX"})"), "may hold only M");
  EXPECT_REFUSED(from_json(R"({"model_type": "deepseek_v4", "compress_ratios": [4]})"), "has 43 layers");
  EXPECT_REFUSED(from_json(R"({"model_type": "glm_moe_dsa", "index_topk_pattern": "FS"})"), "each of 78 layers");
  EXPECT_REFUSED(from_json(R"({"model_type": "gemma4_text", "per_layer_config": {"30": {}}})"), "one of 30 layers");
}

TEST(Config, NeverGuessesATextModel) {
  EXPECT_REFUSED(from_json(R"({"model_type": "llava", "text_config": {"model_type": "llama"}})"), "'llava'");
  EXPECT_REFUSED(from_json(R"({"model_type": "kimi_k25", "text_config": {"model_type": "t5"}})"), "'t5'");
  EXPECT_REFUSED(from_json(R"({"model_type": "gemma3", "hidden_size": 640})"), "under text_config");
}

TEST(Config, TheLargestSizesAreRefusedWithoutOverflow) {
  for (const char* family : {"deepseek_v32", "deepseek_v4", "gemma4_text", "nemotron_h", "qwen3_next"}) {
    EXPECT_REFUSED(from_json(fmt::format(R"({{"model_type": "{}", "hidden_size": 1048576, "vocab_size": 16777216,
        "num_hidden_layers": 2048, "num_attention_heads": 4096, "head_dim": 8192, "intermediate_size": 1048576,
        "moe_intermediate_size": 1048576, "num_experts": 65536, "n_shared_experts": 256, "o_groups": 4096,
        "o_lora_rank": 1048576, "hc_mult": 64, "mamba_num_heads": 4096, "mamba_head_dim": 8192}})",
                                         family)),
                   "more than 1e15 parameters")
        << family;
  }
  EXPECT_REFUSED(from_json(R"({"model_type": "nemotron_h", "hybrid_override_pattern": "M", "hidden_size": 1048576,
      "num_nextn_predict_layers": 16, "n_routed_experts": 65536, "moe_intermediate_size": 1048576})"),
                 "more than 1e15 parameters");
}

TEST(Config, SaysWhatItLeftOut) {
  EXPECT_THAT(from_json(R"({"model_type": "mpt", "no_bias": false, "attn_config": {"alibi": false}})").left_out,
              ElementsAre(HasSubstr("no_bias"), HasSubstr("learned_pos_emb")));
  EXPECT_THAT(
      from_json(R"({"model_type": "gemma4", "audio_config": {}, "text_config": {"quantization_config": {}}})").left_out,
      ElementsAre(HasSubstr("vision"), HasSubstr("audio"), HasSubstr("quantization_config")));
  EXPECT_THAT(from_json(R"({"model_type": "mpt"})").left_out, ElementsAre());
}

}  // namespace
}  // namespace caravan::model
