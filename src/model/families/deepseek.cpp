#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {

Model deepseek_v2(const Field& config) {
  const Field defaults = Field::parse_json(R"({"vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008,
      "num_hidden_layers": 32, "num_attention_heads": 32, "first_k_dense_replace": 0, "n_routed_experts": 64,
      "n_shared_experts": 2, "moe_intermediate_size": 1407, "num_experts_per_tok": 6})",
                                           config.source());
  return deepseek_v3(config.over(defaults));
}

Model deepseek_v3(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 129280, .hidden = 7168, .layers = 61, .heads = 128};
  Model model = skeleton(config, kDefaults);
  const Field q_rank = config["q_lora_rank"];
  const LatentAttention attention{.heads = config["num_attention_heads"].integer({1, kMaxHeads}, kDefaults.heads),
                                  .q_rank = q_rank.is_null() ? 0 : width(q_rank, 1536),
                                  .kv_rank = width(config["kv_lora_rank"], 512),
                                  .plain_dim = config["qk_nope_head_dim"].integer({0, kMaxHeadDim}, 128),
                                  .rotary_dim = config["qk_rope_head_dim"].integer({1, kMaxHeadDim}, 64),
                                  .value_dim = config["v_head_dim"].integer({1, kMaxHeadDim}, 128),
                                  .bias = config["attention_bias"].flag(false)};
  const Mlp mlp{width(config["intermediate_size"], 18432)};
  Moe moe =
      routed_experts(config.any_of({"n_routed_experts", "num_local_experts"}), 256, config["num_experts_per_tok"], 8);
  moe.width = width(config["moe_intermediate_size"], 2048);
  moe.shared_width = moe.width * config["n_shared_experts"].integer({0, 256}, 1);

  const std::int64_t dense_layers = config["first_k_dense_replace"].integer({0, kMaxLayers}, 3);
  for (int i = 0; i < model.layer_count(); ++i) {
    model.layers[i] = {attention, i >= dense_layers && moe.experts > 0 ? Block(moe) : Block(mlp)};
  }
  model.predictors.assign(config["num_nextn_predict_layers"].integer({0, 16}, 0), model.layers.back());
  return model;
}

}  // namespace caravan::model::families
