#include "model/families/common.h"
#include "model/families/families.h"

// Xiaomi's MiMo-V2-Flash.
namespace caravan::model::families {
namespace {

/// Xiaomi's own keys spell out what transformers takes for granted.
void note_other_shapes(Model& model, const Field& config, const Attention& sliding, const std::vector<bool>& slides) {
  const auto differs = [&](std::string_view key, std::int64_t built) {
    note_ignored(model, key, config[key].integer({0, kMaxWidth}, built) != built);
  };
  differs("swa_num_attention_heads", sliding.heads);
  differs("swa_num_key_value_heads", sliding.kv_heads);
  differs("swa_head_dim", sliding.head_dim);
  differs("swa_v_head_dim", sliding.value_dim);
  differs("n_shared_experts", 0);
  note_ignored(model, "add_swa_attention_sink_bias", !config["add_swa_attention_sink_bias"].flag(true));
  note_ignored(model, "add_full_attention_sink_bias", config["add_full_attention_sink_bias"].flag(false));

  std::vector<bool> sparse;
  for (const Layer& layer : model.layers) sparse.push_back(std::holds_alternative<Moe>(layer.back()));
  const auto list_differs = [&](std::string_view key, const std::vector<bool>& built) {
    const Field list = config[key];
    note_ignored(model, key,
                 list.is_list() && (list.items().size() < built.size() || layers_flagged(list, model, {}) != built));
  };
  list_differs("hybrid_layer_pattern", slides);
  list_differs("moe_layer_freq", sparse);
}

Model mimo_v2_flash(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 152576, .hidden = 4096, .layers = 48, .heads = 64, .kv_heads = 4, .head_dim = 192};
  Model model = skeleton(config, kDefaults);
  Attention full = attention_heads(config, kDefaults);
  full.qkv_bias = config["attention_bias"].flag(false);
  full.value_dim = head_size(config["v_head_dim"], 128);
  Attention sliding = full;
  sliding.kv_heads *= 2;
  sliding.sinks = true;
  const Field earlier_tokens = config["sliding_window_size"];
  sliding.window = earlier_tokens.present() ? earlier_tokens.integer({0, kMaxSequence}) + 1 : window(config, 129);

  const auto slides = layers_marked(config["layer_types"], model, "sliding_attention", "full_attention",
                                    [](int i) { return i > 0 && (i + 1) % 6 != 0; });
  for (int i = 0; i < model.layer_count(); ++i) {
    if (slides[i] && sliding.heads % sliding.kv_heads != 0) {
      config["num_key_value_heads"].refuse(
          fmt::format("sliding layers have twice as many, which must divide the {} attention heads", sliding.heads));
    }
    model.layers[i] = {slides[i] ? sliding : full};
  }
  const Moe moe = with_shared_experts(experts_only(config, "moe_intermediate_size", {256, 8, 2048}), config, 0);
  const Mlp mlp{width(config["intermediate_size"], 16384)};
  add_mlp_or_experts(model, config, mlp, moe, [](int i) { return i > 0; });
  model.mtp_layers.assign(mtp_layer_count(config), {sliding, mlp});
  note_other_shapes(model, config, sliding, slides);
  return model;
}

}  // namespace

std::vector<Family> mimo_rows() {
  return {{.type = "mimo_v2_flash", .shape = mimo_v2_flash, .balanced_by_bias = true}};
}

}  // namespace caravan::model::families
