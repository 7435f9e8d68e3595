#include <algorithm>

#include "model/families/deepseek.h"
#include "model/families/families.h"
#include "model/families/kimi.h"

// GLM-4.7-Flash and GLM-5.3-Flash. The GLM families that read all of DeepSeek's keys are in deepseek.cpp.
namespace caravan::model::families {
namespace {

/// transformers has a fixed number of dense layers, unless `mlp_layer_types` lists them.
void add_experts(Model& model, const Field& config, const ExpertDefaults& defaults, std::int64_t mlp_width,
                 int dense_layers) {
  const Moe moe = with_shared_experts(experts_only(config, "moe_intermediate_size", defaults), config,
                                      config["n_shared_experts"].integer({0, 256}, 1));
  add_mlp_or_experts(model, config, {width(config["intermediate_size"], mlp_width)}, moe,
                     [&](int i) { return i >= dense_layers; });
  const auto dense =
      std::ranges::count_if(model.layers, [](const Layer& layer) { return std::holds_alternative<Mlp>(layer.back()); });
  const std::int64_t asked = config["first_k_dense_replace"].integer({0, kMaxLayers}, dense);
  note_ignored(model, "first_k_dense_replace", std::min<std::int64_t>(asked, model.layer_count()) != dense);
}

Model glm4_moe_lite(const Field& config) {
  Model model = skeleton(config, {.vocabulary = 154880, .hidden = 2048, .layers = 47, .heads = 20});
  LatentAttention attention =
      latent_attention(config, {.heads = 20, .q_rank = 768, .plain_dim = 192, .value_dim = 256});
  attention.rotary_dim = head_size(config["head_dim"], attention.rotary_dim);  // another name for it here
  add_to_every_layer(model, attention);
  add_experts(model, config, {64, 4, 1536}, 10240, 1);
  model.mtp_layers.assign(mtp_layer_count(config), model.layers.back());
  return model;
}

LatentAttention pooled_sparse_attention(const Field& config) {
  LatentAttention attention = latent_attention(
      config, {.heads = 64, .q_rank = 1536, .plain_dim = 256, .value_dim = 256, .rotary_dim = 0, .rotary = false});
  if (attention.q_rank == 0)
    throw InputError("{} is null, but the indexer reads the queries' latent", config["q_lora_rank"].where());
  attention.indexer = read_indexer(config, 32, 2048);
  attention.indexer.pool = config["index_kpool"].integer({1, kMaxSequence}, 16);
  return attention;
}

Model glm5_next_text(const Field& config) {
  Model model = skeleton(config, {.vocabulary = 154880, .hidden = 4096, .layers = 45, .heads = 64});
  model.streams = config["hc_mult"].integer({1, 64}, 4);
  model.weighs_last_streams = false;
  const LatentAttention attention = pooled_sparse_attention(config);
  LatentAttention borrower = attention;
  borrower.indexer.heads = 0;
  const DeltaNet delta = kimi_delta_attention(config, 64);
  const auto indexed = indexed_layers(config, model, "linear_attention", [](int i) { return i % 4 == 3; });
  const auto reuses = layers_without_indexer(config, model);
  for (int i = 0; i < model.layer_count(); ++i)
    model.layers[i] = {indexed[i] ? Block(reuses[i] ? borrower : attention) : Block(delta)};
  add_experts(model, config, {288, 8, 2048}, 12288, 3);
  model.mtp_layers.assign(mtp_layer_count(config), {attention, model.layers.back().back()});

  const Field listed = config["linear_attn_config"]["full_attn_layers"];
  std::vector<bool> asked(model.layers.size());
  for (const Field& item : listed.items()) {
    if (const std::int64_t i = item.integer({0, kMaxLayers}); i < model.layer_count()) asked[i] = true;
  }
  note_ignored(model, "full_attn_layers", listed.present() && asked != indexed);
  for (const char* const key : {"mhc", "index_kpool_compress"}) note_ignored(model, key, !config[key].flag(true));
  return model;
}

void glm4_moe_lite_keys(const Field& config, const Model& model, Numerics& numerics) {
  numerics.rope.interleaved = config["rope_interleave"].flag(true);
  read_biased_router(config, model, 1.8, {1, 1}, numerics);
}

}  // namespace

std::vector<Family> glm_rows() {
  return {
      {.type = "glm4_moe_lite",
       .shape = glm4_moe_lite,
       .numerics = NumericsReader{.norm_epsilon = 1e-5, .context = 202752, .own_keys = glm4_moe_lite_keys},
       .balanced_by_bias = true},
      {.type = "glm5_next", .shape = glm5_next_text, .multimodal = true, .balanced_by_bias = true, .ties_at_top = true},
      {.type = "glm5_next_text", .shape = glm5_next_text, .balanced_by_bias = true},
  };
}

}  // namespace caravan::model::families
