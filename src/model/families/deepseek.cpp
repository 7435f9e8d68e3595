#include <algorithm>

#include "model/families/common.h"
#include "model/families/families.h"

// DeepSeek-V2 and V3, and the GLM families that took their feed-forward layers.
namespace caravan::model::families {
namespace {

struct FeedForwardDefaults {
  ExpertDefaults routed;
  std::int64_t shared_experts;
  std::int64_t dense_layers;
  std::int64_t mlp_width;
};

constexpr Defaults kV3{.vocabulary = 129280, .hidden = 7168, .layers = 61, .heads = 128};
constexpr FeedForwardDefaults kV3FeedForward{{256, 8, 2048}, 1, 3, 18432};
constexpr LatentAttention kV3Attention{.heads = 128, .q_rank = 1536, .plain_dim = 128, .value_dim = 128};

LatentAttention latent_attention(const Field& config, const LatentAttention& defaults) {
  const Field q_rank = config["q_lora_rank"];
  return {.heads = head_count(config["num_attention_heads"], defaults.heads),
          .q_rank = q_rank.is_null() ? 0 : width(q_rank, defaults.q_rank),
          .kv_rank = width(config["kv_lora_rank"], 512),
          .plain_dim = config["qk_nope_head_dim"].integer({0, kMaxHeadDim}, defaults.plain_dim),
          .rotary_dim = head_size(config["qk_rope_head_dim"], 64),
          .value_dim = head_size(config["v_head_dim"], defaults.value_dim),
          .bias = config["attention_bias"].flag(false),
          .dropout = drops(config["attention_dropout"])};
}

LatentAttention sparse_attention(const Field& config, const LatentAttention& defaults, std::int64_t index_heads) {
  LatentAttention attention = latent_attention(config, defaults);
  if (attention.q_rank == 0)
    throw InputError("{} is null, but the indexer reads the queries' latent", config["q_lora_rank"].where());
  attention.indexer = read_indexer(config, index_heads, 2048);
  return attention;
}

/// A few dense layers, then routed and shared experts, then the predictors.
Model dense_then_sparse(const Field& config, const Defaults& defaults, const Block& attention,
                        const FeedForwardDefaults& feed_forward, bool bias = false) {
  Model model = skeleton(config, defaults);
  const Mlp mlp{width(config["intermediate_size"], feed_forward.mlp_width), bias};
  Moe moe = experts_or_none(config, feed_forward.routed);
  const Field shared = config["n_shared_experts"];
  moe.shared_width = shared.is_null() ? 0 : moe.width * shared.integer({0, 256}, feed_forward.shared_experts);
  moe.shared_bias = bias;
  moe.groups.count = config["n_group"].integer({1, kMaxExperts}, 1);
  moe.groups.chosen = config["topk_group"].integer({1, kMaxExperts}, moe.groups.count);

  const std::int64_t dense_layers = config["first_k_dense_replace"].integer({0, kMaxLayers}, feed_forward.dense_layers);
  const auto sparse =
      layers_marked(config["mlp_layer_types"], model, "sparse", "dense", [&](int i) { return i >= dense_layers; });
  for (int i = 0; i < model.layer_count(); ++i)
    model.layers[i] = {attention, sparse[i] && moe.experts > 0 ? Block(moe) : Block(mlp)};
  model.predictors.assign(predictor_count(config), model.layers.back());
  if (const Field every = config["moe_layer_freq"]; every.is_list() || every.integer({0, kMaxLayers}, 1) != 1) {
    model.left_out.emplace_back("moe_layer_freq (DeepSeek's code honours it; transformers does not)");
  }
  return model;
}

/// The layers that reuse an earlier layer's choice of keys.
std::vector<bool> layers_without_indexer(const Field& config, const Model& model) {
  const Field pattern = config["index_topk_pattern"];
  const std::string letters = pattern.is_text() ? pattern.text() : "";
  if (pattern.is_text() &&
      (letters.size() < model.layers.size() || letters.find_first_not_of("FS") != std::string::npos)) {
    pattern.refuse("must have an F or an S for each of " + counted(model.layer_count(), "layer"));
  }
  const std::int64_t every = std::max<std::int64_t>(config["index_topk_freq"].integer({0, kMaxLayers}, 1), 1);
  const std::int64_t offset = config["index_skip_topk_offset"].integer({0, kMaxLayers}, 2);
  const Field types = config["indexer_types"];
  return layers_marked(types.present() || pattern.is_text() ? types : pattern, model, "shared", "full", [&](int i) {
    return pattern.is_text() ? letters[i] == 'S' : std::max<std::int64_t>(i - offset + 1, 0) % every != 0;
  });
}

}  // namespace

Model deepseek_v2(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 102400, .hidden = 4096, .layers = 32, .heads = 32};
  constexpr LatentAttention kAttention{.heads = 32, .q_rank = 1536, .plain_dim = 128, .value_dim = 128};
  // transformers has no default for top-k; 6 is that of every published DeepSeek-V2.
  return dense_then_sparse(config, kDefaults, latent_attention(config, kAttention), {{64, 6, 1407}, 2, 0, 11008},
                           config["mlp_bias"].flag(false));
}

Model deepseek_v3(const Field& config) {
  return dense_then_sparse(config, kV3, latent_attention(config, kV3Attention), kV3FeedForward);
}

Model deepseek_v32(const Field& config) {
  return dense_then_sparse(config, kV3, sparse_attention(config, kV3Attention, 64), kV3FeedForward);
}

Model glm4_moe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 151552, .hidden = 4096, .layers = 46, .heads = 96, .kv_heads = 8};
  Attention attention = attention_heads(config, kDefaults);
  attention.qkv_bias = config["attention_bias"].flag(false);
  attention.qk_norm = config["use_qk_norm"].flag(false);
  return dense_then_sparse(config, kDefaults, attention, {{128, 8, 1408}, 1, 1, 10944});
}

Model glm_moe_dsa(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 154880, .hidden = 6144, .layers = 78, .heads = 64};
  constexpr LatentAttention kAttention{.heads = 64, .q_rank = 2048, .plain_dim = 192, .value_dim = 256};
  Model model =
      dense_then_sparse(config, kDefaults, sparse_attention(config, kAttention, 32), {{256, 8, 2048}, 1, 3, 12288});
  const auto reuses = layers_without_indexer(config, model);
  for (int i = 0; i < model.layer_count(); ++i) {
    if (reuses[i]) std::get<LatentAttention>(model.layers[i].front()).indexer.heads = 0;
  }
  return model;
}

}  // namespace caravan::model::families
