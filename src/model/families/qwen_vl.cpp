#include "model/families/families.h"
#include "model/families/qwen.h"

// Qwen3-VL's text models: Qwen3 without windows. On text alone, their RoPE of three axes is the plain one.
namespace caravan::model::families {
namespace {

Model qwen3_vl_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 151936, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 32, .head_dim = 128};
  Model model = skeleton(config, kDefaults);
  add_to_every_layer(model, normed_attention(config, kDefaults));
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 22016)});
  return model;
}

Model qwen3_vl_moe_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 151936, .hidden = 2048, .layers = 24, .heads = 16, .kv_heads = 16, .tied = true};
  Model model = skeleton(config, kDefaults);
  add_to_every_layer(model, normed_attention(config, kDefaults));
  add_feed_forward(model, config, experts_or_none(config, {60, 4, 1408}), 5632);
  return model;
}

void qwen3_vl_moe_keys(const Field& /*config*/, const Model& /*model*/, Numerics& numerics) {
  numerics.router.normalize = true;
}

}  // namespace

std::vector<Family> qwen_vl_rows() {
  constexpr NumericsReader kDense{.rope_theta = 5e5, .context = 128000};
  constexpr NumericsReader kSparse{
      .rope_theta = 5e5, .context = 128000, .aux_loss_coef = 1e-3, .own_keys = qwen3_vl_moe_keys};
  return {
      {.type = "qwen3_vl", .shape = qwen3_vl_text, .numerics = kDense, .multimodal = true, .ties_at_top = true},
      {.type = "qwen3_vl_moe",
       .shape = qwen3_vl_moe_text,
       .numerics = kSparse,
       .multimodal = true,
       .ties_at_top = true},
      {.type = "qwen3_vl_moe_text", .shape = qwen3_vl_moe_text, .numerics = kSparse},
      {.type = "qwen3_vl_text", .shape = qwen3_vl_text, .numerics = kDense},
  };
}

}  // namespace caravan::model::families
