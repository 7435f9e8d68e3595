#include <set>

#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {
namespace {

Attention qwen3_attention(const Field& config, const Defaults& defaults) {
  Attention attention = attention_heads(config, defaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(false);
  attention.qk_norm = true;
  attention.window = config["use_sliding_window"].flag(false) ? window(config, 4096) : 0;
  return attention;
}

}  // namespace

Model qwen2(const Field& config) {
  Model model = qwen3(config);
  constexpr Defaults kDefaults{.vocabulary = 151936, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 32};
  Attention attention = attention_heads(config, kDefaults);
  attention.qkv_bias = true;
  for (Layer& layer : model.layers) {
    attention.window = std::get<Attention>(layer.front()).window;
    layer.front() = attention;
  }
  return model;
}

Model qwen2_moe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 151936, .hidden = 2048, .layers = 24, .heads = 16, .kv_heads = 16};
  Model model = skeleton(config, kDefaults);
  Attention attention = attention_heads(config, kDefaults);
  attention.qkv_bias = config["qkv_bias"].flag(true);
  Moe moe = routed_experts(config["num_experts"], 60, config["num_experts_per_tok"], 4);
  moe.width = width(config["moe_intermediate_size"], 1408);
  moe.shared_width = width(config["shared_expert_intermediate_size"], 5632);
  moe.shared_gate = true;
  for (Layer& layer : model.layers) layer = {attention, moe};
  return model;
}

Model qwen3(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 151936, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 32, .head_dim = 128};
  Model model = skeleton(config, kDefaults);
  const Attention sliding = qwen3_attention(config, kDefaults);
  Attention full = sliding;
  full.window = 0;
  const Mlp mlp{width(config["intermediate_size"], 22016)};
  const auto types = layer_types(config["layer_types"], model.layer_count(), {"full_attention", "sliding_attention"});
  const std::int64_t full_layers = config["max_window_layers"].integer({0, kMaxLayers}, 28);
  for (int i = 0; i < model.layer_count(); ++i) {
    const bool slides = types.empty() ? i >= full_layers : types[i] == "sliding_attention";
    model.layers[i] = {slides ? sliding : full, mlp};
  }
  return model;
}

Model qwen3_moe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 151936, .hidden = 2048, .layers = 24, .heads = 32, .kv_heads = 4};
  Model model = skeleton(config, kDefaults);
  const Attention attention = qwen3_attention(config, kDefaults);
  const Mlp mlp{width(config["intermediate_size"], 6144)};
  Moe moe = routed_experts(config.any_of({"num_local_experts", "num_experts"}), 128, config["num_experts_per_tok"], 8);
  moe.width = width(config["moe_intermediate_size"], 768);

  const std::int64_t step = config["decoder_sparse_step"].integer({1, kMaxLayers}, 1);
  std::set<std::int64_t> dense;
  for (const Field& index : config["mlp_only_layers"].items()) dense.insert(index.integer({0, kMaxLayers}));
  for (int i = 0; i < model.layer_count(); ++i) {
    const bool sparse = moe.experts > 0 && (i + 1) % step == 0 && !dense.contains(i);
    model.layers[i] = {attention, sparse ? Block(moe) : Block(mlp)};
  }
  return model;
}

}  // namespace caravan::model::families
