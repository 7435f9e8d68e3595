#include "model/families/common.h"
#include "model/families/families.h"

// Dense families in which every fourth layer differs, by its window or by having no positions.
namespace caravan::model::families {
namespace {

void set_rotary(Model& model, const std::vector<bool>& rotary) {
  for (int i = 0; i < model.layer_count(); ++i) std::get<Attention>(model.layers[i].front()).rotary = rotary[i];
}

Model olmo3(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 50304, .hidden = 4096, .layers = 32, .heads = 32};
  Model model = skeleton(config, kDefaults);
  model.norm_before = false;
  model.norm_after = true;
  Attention attention = normed_attention(config, kDefaults);
  attention.qk_weights = NormWeights::AllHeads;
  attention.window = window(config, 4096);
  add_attention(model, config, attention, [](int i) { return (i + 1) % 4 != 0; });
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 11008)});
  return model;
}

Model smollm3(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 128256, .hidden = 2048, .layers = 36, .heads = 16, .kv_heads = 4, .tied = true};
  Model model = skeleton(config, kDefaults);
  Attention attention = attention_heads(config, kDefaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(false);
  attention.window = window(config, 0);
  const auto rotary = rotary_layers(config, model.layer_count());
  const bool slides = config["use_sliding_window"].flag(false);
  add_attention(model, config, attention, [&](int i) { return slides && !rotary[i]; });
  set_rotary(model, rotary);
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 11008), config["mlp_bias"].flag(false)});
  return model;
}

Model muse_glimmer_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 202048, .hidden = 6656, .layers = 52, .heads = 32, .kv_heads = 2, .head_dim = 128};
  Model model = skeleton(config, kDefaults);
  model.norm_after = true;
  Attention attention = normed_attention(config, kDefaults);
  attention.qk_weights = NormWeights::None;
  attention.output_gate = attention.separate_gate = true;
  attention.window = window(config, 2048);
  const auto is_local = [&](int i) { return (model.layer_count() - 1 - i) % 4 != 0; };
  add_attention(model, config, attention, is_local);
  set_rotary(model, layers_flagged(config["layer_rope_theta"], model, is_local));
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 19968)});
  return model;
}

}  // namespace

std::vector<Family> interleaved_rows() {
  return {
      {.type = "muse_glimmer", .shape = muse_glimmer_text, .multimodal = true, .ties_at_top = true},
      {.type = "muse_glimmer_text", .shape = muse_glimmer_text},
      {.type = "olmo3", .shape = olmo3},
      {.type = "smollm3", .shape = smollm3},
  };
}

}  // namespace caravan::model::families
