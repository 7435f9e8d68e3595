#include "model/families/common.h"
#include "model/families/families.h"

// Mistral's third and fourth generations. They scale their queries by position, which `Numerics` cannot say.
namespace caravan::model::families {
namespace {

Model dense(const Field& config, const Defaults& defaults, std::int64_t default_window, std::int64_t mlp_width) {
  Model model = skeleton(config, defaults);
  Attention attention = attention_heads(config, defaults);
  attention.window = window(config, default_window);
  add_to_every_layer(model, attention);
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], mlp_width)});
  return model;
}

Model ministral3(const Field& config) {
  return dense(config,
               {.vocabulary = 131072, .hidden = 4096, .layers = 34, .heads = 32, .kv_heads = 8, .head_dim = 128}, 0,
               14336);
}

/// A `text_config` that names no type is Mistral's, and none at all is Mistral Small 3.1.
Model mistral3_text(const Field& config) {
  if (config.present())
    return dense(config, {.vocabulary = 32000, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 8}, 4096, 14336);
  return dense(config,
               {.vocabulary = 131072, .hidden = 5120, .layers = 40, .heads = 32, .kv_heads = 8, .head_dim = 128}, 0,
               32768);
}

Model mistral4(const Field& config) {
  Model model = skeleton(config, {.vocabulary = 131072, .hidden = 4096, .layers = 36, .heads = 32});
  const LatentAttention attention =
      latent_attention(config, {.heads = 32, .q_rank = 1024, .plain_dim = 64, .value_dim = 128, .kv_rank = 256});
  const Mlp mlp{width(config["intermediate_size"], 12288)};
  const Moe moe = with_shared_experts(experts_only(config, "moe_intermediate_size", {128, 4, 2048}), config,
                                      config["n_shared_experts"].integer({0, 256}, 1));
  const std::int64_t dense_layers = config["first_k_dense_replace"].integer({0, kMaxLayers}, 0);
  for (int i = 0; i < model.layer_count(); ++i)
    model.layers[i] = {attention, i < dense_layers ? Block(mlp) : Block(moe)};
  return model;
}

}  // namespace

std::vector<Family> mistral_rows() {
  return {
      {.type = "ministral3", .shape = ministral3},
      {.type = "mistral3", .shape = mistral3_text, .multimodal = true},
      {.type = "mistral4", .shape = mistral4},
  };
}

}  // namespace caravan::model::families
