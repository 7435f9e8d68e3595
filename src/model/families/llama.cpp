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

}  // namespace caravan::model::families
