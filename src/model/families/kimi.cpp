#include "model/families/kimi.h"
#include <utility>

#include "model/families/families.h"

// Kimi Linear, and Kimi K3, which is the same type with more keys. Those follow Moonshot's code: transformers ignores
// them.
namespace caravan::model::families {
namespace {

/// `linear_attn_config` counts the layers from 1.
std::vector<bool> linear_layers(const Field& config, const Model& model) {
  const Field linear = config["linear_attn_config"]["kda_layers"];
  const Field full = config["linear_attn_config"]["full_attn_layers"];
  const Field types = config["layer_types"];
  if (types.present() || !linear.present() || !full.present()) {
    return layers_marked(types, model, "linear_attention", "full_attention",
                         [](int i) { return i == 0 || i % 4 != 0; });
  }
  std::vector<bool> marked(model.layers.size());
  std::vector<bool> listed(model.layers.size());
  for (const bool is_linear : {false, true}) {
    for (const Field& item : (is_linear ? linear : full).items()) {
      const std::int64_t i = item.integer({1, model.layer_count()}) - 1;
      marked[i] = is_linear;
      listed[i] = true;
    }
  }
  for (int i = 0; i < model.layer_count(); ++i) {
    if (!listed[i]) linear.refuse(fmt::format("layer {} is neither here nor in full_attn_layers", i + 1));
  }
  return marked;
}

Moe experts(const Field& config) {
  Moe moe = routed_experts(config.any_of({"num_experts", "num_local_experts"}),
                           config.any_of({"num_experts_per_token", "num_experts_per_tok"}),
                           config["moe_intermediate_size"], {256, 8, 1024});
  moe.latent = width(config["routed_expert_hidden_size"], 0);
  moe.latent_norm = moe.latent > 0 && config["latent_moe_use_norm"].flag(false);
  return with_shared_experts(moe, config,
                             config.any_of({"num_shared_experts", "n_shared_experts"}).integer({0, 256}, 1));
}

Model kimi_linear(const Field& config) {
  Model model = skeleton(config, {.vocabulary = 163840, .hidden = 2304, .layers = 27, .heads = 32});
  model.context = config["model_max_length"].integer({0, std::int64_t{1} << 40}, model.context);
  model.layers_per_residual = config["attn_res_block_size"].integer({0, kMaxLayers}, 0);
  LatentAttention attention =
      latent_attention(config, {.heads = 32, .q_rank = 0, .plain_dim = 128, .value_dim = 128, .rotary = false});
  attention.output_gate = config["mla_use_output_gate"].flag(false);
  DeltaNet delta = kimi_delta_attention(config, 32);
  if (config["linear_attn_config"]["use_full_rank_gate"].flag(false)) delta.gate_rank = 0;
  const auto linear = linear_layers(config, model);
  for (int i = 0; i < model.layer_count(); ++i) model.layers[i] = {linear[i] ? Block(delta) : Block(attention)};

  const std::int64_t dense_layers = config["first_k_dense_replace"].integer({0, kMaxLayers}, 1);
  add_mlp_or_experts(model, config, {width(config["intermediate_size"], 9216)}, experts(config),
                     [&](int i) { return i >= dense_layers; });
  model.mtp_layers.assign(mtp_layer_count(config), {attention, model.layers.back().back()});
  note_ignored(model, "tie_word_embeddings", std::exchange(model.tied_embeddings, false));
  const Field every = config["moe_layer_freq"];
  note_ignored(model, "moe_layer_freq", every.is_list() || every.integer({0, kMaxLayers}, 1) != 1);
  return model;
}

Model kimi_k3_text(const Field& config) {
  require_keys(config, {"hidden_size", "num_hidden_layers"});
  return kimi_linear(config);
}

}  // namespace

DeltaNet kimi_delta_attention(const Field& config, std::int64_t default_heads) {
  const Field table = config["linear_attn_config"];
  const std::int64_t heads = head_count(table["num_heads"], head_count(config["linear_num_heads"], default_heads));
  const std::int64_t size = head_size(table["head_dim"], head_size(config["linear_head_dim"], 128));
  return {.key_heads = heads,
          .value_heads = heads,
          .key_dim = size,
          .value_dim = size,
          .kernel = head_size(table["short_conv_kernel_size"], head_size(config["linear_conv_kernel_dim"], 4)),
          .decay_rank = size,
          .gate_rank = size};
}

std::vector<Family> kimi_rows() {
  return {
      {.type = "kimi_k3", .shape = kimi_k3_text, .multimodal = true, .balanced_by_bias = true},
      {.type = "kimi_linear", .shape = kimi_linear, .balanced_by_bias = true},
  };
}

}  // namespace caravan::model::families
