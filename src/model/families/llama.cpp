#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {

Model llama(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 32000, .hidden = 4096, .layers = 32, .heads = 32};
  Model model = skeleton(config, kDefaults);
  Attention attention = attention_heads(config, kDefaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(false);
  const Mlp mlp{width(config["intermediate_size"], 11008), config["mlp_bias"].flag(false)};
  for (Layer& layer : model.layers) layer = {attention, mlp};
  return model;
}

Model mixtral(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 32000, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 8};
  Model model = skeleton(config, kDefaults);
  Attention attention = attention_heads(config, kDefaults);
  attention.window = window(config, 0);
  const Field experts = config.any_of({"num_local_experts", "num_experts"});
  Moe moe = routed_experts(experts, 8, config["num_experts_per_tok"], 2);
  if (moe.experts == 0) experts.refuse("must be at least 1");
  moe.width = width(config["intermediate_size"], 14336);
  for (Layer& layer : model.layers) layer = {attention, moe};
  return model;
}

Model gpt_oss(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 201088, .hidden = 2880, .layers = 36, .heads = 64, .kv_heads = 8, .head_dim = 64};
  Model model = skeleton(config, kDefaults);
  Attention attention = attention_heads(config, kDefaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(true);
  attention.sinks = true;
  const Field experts = config.any_of({"num_local_experts", "num_experts"});
  Moe moe = routed_experts(experts, 128, config["num_experts_per_tok"], 4);
  if (moe.experts == 0) experts.refuse("must be at least 1");
  moe.width = width(config["intermediate_size"], 2880);
  moe.bias = true;
  const auto types = layer_types(config["layer_types"], model.layer_count(), {"full_attention", "sliding_attention"});
  for (int i = 0; i < model.layer_count(); ++i) {
    attention.window = (types.empty() ? i % 2 == 0 : types[i] == "sliding_attention") ? window(config, 128) : 0;
    model.layers[i] = {attention, moe};
  }
  return model;
}

}  // namespace caravan::model::families
