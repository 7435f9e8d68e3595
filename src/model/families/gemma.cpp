#include <charconv>

#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {
namespace {

constexpr Defaults defaults_with(std::int64_t vocabulary, std::int64_t layers) {
  return {.vocabulary = vocabulary,
          .hidden = 2304,
          .layers = layers,
          .heads = 8,
          .kv_heads = 4,
          .head_dim = 256,
          .tied = true};
}

Model gemma_skeleton(const Field& config, const Defaults& defaults) {
  Model model = skeleton(config, defaults);
  model.norm_after = true;
  const Field both_ways = config["use_bidirectional_attention"];
  if (both_ways.is_text() ? both_ways.text() == "all" : both_ways.flag(false)) {
    model.left_out.emplace_back("use_bidirectional_attention (attention is counted as causal)");
  }
  return model;
}

Attention gemma_attention(const Field& config, const Defaults& defaults, std::int64_t default_window, bool qk_norm) {
  Attention attention = attention_heads(config, defaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(false);
  attention.window = window(config, default_window);
  attention.qk_norm = qk_norm;
  return attention;
}

Model alternating(const Field& config, const Defaults& defaults, std::int64_t full_every, bool qk_norm) {
  Model model = gemma_skeleton(config, defaults);
  add_attention(model, config, gemma_attention(config, defaults, 4096, qk_norm),
                [&](int i) { return (i + 1) % full_every != 0; });
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 9216)});
  return model;
}

void resize_heads(Attention& attention, const Field& head_dim, const Field& kv_heads) {
  attention.head_dim = head_size(head_dim, attention.head_dim);
  attention.kv_heads = head_count(kv_heads, attention.kv_heads);
  if (attention.heads % attention.kv_heads != 0)
    kv_heads.refuse(fmt::format("must divide the {} attention heads", attention.heads));
}

Attention gemma4_full_attention(const Field& config, Attention attention) {
  const bool one_projection = config["attention_k_eq_v"].flag(false);
  attention.window = 0;
  if (one_projection) attention.keys = KeySource::OneProjection;
  if (const Field each = config["per_layer_config"]; each.present() || each.is_null()) return attention;
  attention.head_dim = head_size(config["global_head_dim"], 512);
  if (one_projection) resize_heads(attention, config["global_head_dim"], config["num_global_key_value_heads"]);
  return attention;
}

/// Later versions of transformers write the sizes of the full-attention layers into a table by layer number.
void apply_overrides(Model& model, const Field& table) {
  for (const std::string& key : table.keys()) {
    const Field sizes = table[key];
    std::size_t layer = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), layer);
    if (error != std::errc() || end != key.data() + key.size() || layer >= model.layers.size()) {
      sizes.refuse("its key must be the number of one of " + counted(model.layer_count(), "layer"));
    }
    resize_heads(std::get<Attention>(model.layers[layer].front()), sizes["head_dim"], sizes["num_key_value_heads"]);
    sizes.refuse_keys_but({});
  }
}

/// Beside experts, the MLP is in effect a shared expert.
Block gemma4_feed_forward(const Field& config, std::int64_t mlp_width) {
  if (!config["enable_moe_block"].flag(false)) return Mlp{mlp_width};
  Moe moe = routed_experts(config["num_experts"], config["top_k_experts"], config["moe_intermediate_size"], {});
  moe.shared_width = mlp_width;
  moe.branch_norms = true;
  return moe;
}

Model gemma2(const Field& config) { return alternating(config, defaults_with(256000, 26), 2, false); }

Model gemma3_text(const Field& config) {
  return alternating(config, defaults_with(262208, 26), config["sliding_window_pattern"].integer({1, kMaxLayers}, 6),
                     true);
}

Model gemma4_text(const Field& config) {
  constexpr Defaults kDefaults = defaults_with(262144, 30);
  Model model = gemma_skeleton(config, kDefaults);
  const int layers = model.layer_count();
  const Attention sliding = gemma_attention(config, kDefaults, 512, true);
  const Attention full = gemma4_full_attention(config, sliding);
  auto slides = layers_marked(config["layer_types"], model, "sliding_attention", "full_attention",
                              [](int i) { return (i + 1) % 6 != 0; });
  slides.back() = false;  // transformers enforces it

  const std::int64_t first_borrower = layers - config["num_kv_shared_layers"].integer({0, layers}, 0);
  const std::int64_t mlp_width = width(config["intermediate_size"], 9216);
  const LayerInput input{config["hidden_size_per_layer_input"].integer({0, kMaxHeadDim}, 256),
                         config["vocab_size_per_layer_input"].integer({0, kMaxVocabulary}, 262144)};
  for (int i = 0; i < layers; ++i) {
    Attention attention = slides[i] ? sliding : full;
    if (i >= first_borrower) attention.keys = KeySource::EarlierLayer;
    const bool doubled = i >= first_borrower && config["use_double_wide_mlp"].flag(false);
    model.layers[i] = {attention, gemma4_feed_forward(config, doubled ? 2 * mlp_width : mlp_width)};
  }
  if (input.width > 0) add_to_every_layer(model, input);
  apply_overrides(model, config["per_layer_config"]);
  return model;
}

}  // namespace

std::vector<Family> gemma_rows() {
  return {
      {.type = "gemma2", .shape = gemma2},           {.type = "gemma3", .shape = gemma3_text, .multimodal = true},
      {.type = "gemma3_text", .shape = gemma3_text}, {.type = "gemma4", .shape = gemma4_text, .multimodal = true},
      {.type = "gemma4_text", .shape = gemma4_text},
  };
}

}  // namespace caravan::model::families
