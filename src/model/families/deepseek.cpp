#include "model/families/deepseek.h"

#include <algorithm>
#include <utility>

#include "model/families/common.h"
#include "model/families/families.h"

// DeepSeek-V2 to V4, and the GLM families that took their feed-forward layers.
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
constexpr LatentDefaults kV3Attention{.heads = 128, .q_rank = 1536, .plain_dim = 128, .value_dim = 128};

LatentAttention sparse_attention(const Field& config, const LatentDefaults& defaults, std::int64_t index_heads) {
  LatentAttention attention = latent_attention(config, defaults);
  if (attention.q_rank == 0)
    throw InputError("{} is null, but the indexer reads the queries' latent", config["q_lora_rank"].where());
  attention.indexer = read_indexer(config, index_heads, 2048);
  return attention;
}

/// A few dense layers, then routed and shared experts, then the MTP layers.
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
  model.mtp_layers.assign(mtp_layer_count(config), model.layers.back());
  if (const Field every = config["moe_layer_freq"]; every.is_list() || every.integer({0, kMaxLayers}, 1) != 1) {
    model.left_out.emplace_back("moe_layer_freq (DeepSeek's code honours it; transformers does not)");
  }
  return model;
}

}  // namespace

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

namespace {

Model deepseek_v2(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 102400, .hidden = 4096, .layers = 32, .heads = 32};
  constexpr LatentDefaults kAttention{.heads = 32, .q_rank = 1536, .plain_dim = 128, .value_dim = 128};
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
  constexpr LatentDefaults kAttention{.heads = 64, .q_rank = 2048, .plain_dim = 192, .value_dim = 256};
  Model model =
      dense_then_sparse(config, kDefaults, sparse_attention(config, kAttention, 32), {{256, 8, 2048}, 1, 3, 12288});
  const auto reuses = layers_without_indexer(config, model);
  for (int i = 0; i < model.layer_count(); ++i) {
    if (reuses[i]) std::get<LatentAttention>(model.layers[i].front()).indexer.heads = 0;
  }
  return model;
}

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kSparse = "compressed_sparse_attention";
constexpr const char* kHeavy = "heavily_compressed_attention";

/// DeepSeek's own configs name each type by its default stride.
std::string type_of_ratio(const Field& field) {
  const std::int64_t ratio = field.integer({0, kMaxSequence});
  if (ratio != 0 && ratio != 4 && ratio != 128) field.refuse("must be 0, 4 or 128");
  if (ratio == 0) return kSliding;
  return ratio == 4 ? kSparse : kHeavy;
}

/// A list may go on past the last layer, to describe the MTP layers.
std::vector<std::string> attention_types(const Field& config, int layers) {
  const Field list = config.any_of({"layer_types", "compress_ratios"});
  std::vector<std::string> types;
  for (const Field& item : list.items()) {
    types.push_back(config["layer_types"].present() ? one_of(item, {kSliding, kSparse, kHeavy}) : type_of_ratio(item));
  }
  for (int i = 0; i < layers && !list.present(); ++i) types.emplace_back(i > 2 && i % 2 == 1 ? kSparse : kHeavy);
  if (std::ssize(types) < layers) list.refuse("the model has " + counted(layers, "layer"));
  return types;
}

}  // namespace

CompressedAttention windowed_compressed_attention(const Field& config) {
  CompressedAttention attention{.heads = head_count(config["num_attention_heads"], 64),
                                .head_dim = head_size(config["head_dim"], 512),
                                .q_rank = width(config["q_lora_rank"], 1024),
                                .out_groups = head_count(config["o_groups"], 8),
                                .out_rank = width(config["o_lora_rank"], 1024),
                                .window = config["sliding_window"].integer({1, kMaxSequence}, 128),
                                .dropout = drops(config["attention_dropout"])};
  if (const std::int64_t queries = attention.heads * attention.head_dim; queries % attention.out_groups != 0) {
    config["o_groups"].refuse(fmt::format("must divide the {} values of all heads", queries));
  }
  return attention;
}

namespace {

CompressedAttention compressed_attention(const Field& config, const std::string& type) {
  CompressedAttention attention = windowed_compressed_attention(config);
  if (type == kSliding) return attention;
  const bool sparse = type == kSparse;
  const std::int64_t stride = config["compress_rates"][type].integer({1, kMaxSequence}, sparse ? 4 : 128);
  attention.stride = config[sparse ? "compress_rate_csa" : "compress_rate_hca"].integer({1, kMaxSequence}, stride);
  if (sparse) attention.indexer = read_indexer(config, 64, 512);
  return attention;
}

Model deepseek_v4(const Field& config) {
  Model model = skeleton(config, {.vocabulary = 129280, .hidden = 4096, .layers = 43, .heads = 64});
  model.streams = config["hc_mult"].integer({1, 64}, 4);
  const bool has_alias = config["intermediate_size"].present();
  Moe moe = experts_only(config, has_alias ? "intermediate_size" : "moe_intermediate_size", {256, 6, 2048});
  moe.shared_width = moe.width;
  moe.shared_bias = config["mlp_bias"].flag(false);
  if (config["n_shared_experts"].integer({0, 256}, 1) != 1) {
    model.left_out.emplace_back("n_shared_experts (transformers always builds one)");
  }

  std::vector<std::string> types = attention_types(config, model.layer_count());
  const std::size_t layers = model.layers.size();
  types.resize(layers + mtp_layer_count(config), kSliding);
  for (std::size_t i = 0; i < layers; ++i) model.layers[i] = {compressed_attention(config, types[i]), moe};
  for (std::size_t i = layers; i < types.size(); ++i)
    model.mtp_layers.push_back({compressed_attention(config, types[i]), moe});
  return model;
}

/// A flag for which null, as in Python, is false.
bool truthy(const Field& field, bool left_out) { return !field.is_null() && field.flag(left_out); }

/// A group's score is the sum of its best two experts'. Groups that cannot be scored so stay as the shape has them.
ExpertGroups scored_groups(const Field& config, const Moe& moe, ExpertGroups defaults, Numerics& numerics) {
  const Field count = config["n_group"];
  const Field chosen = config["topk_group"];
  const ExpertGroups groups{count.integer({1, kMaxExperts}, defaults.count),
                            chosen.integer({1, kMaxExperts}, defaults.chosen)};
  const std::int64_t size = moe.experts / groups.count;
  const std::size_t before = numerics.unsupported.size();
  numerics.unsupported_if(moe.experts % groups.count != 0 || size < 2, count,
                          fmt::format("must divide the {} into groups of two or more", counted(moe.experts, "expert")));
  numerics.unsupported_if(groups.chosen > groups.count, chosen, "the experts form " + counted(groups.count, "group"));
  numerics.unsupported_if(groups.chosen * size < moe.top_k, chosen,
                          fmt::format("so many groups of {} do not hold a token's {} experts", size, moe.top_k));
  return numerics.unsupported.size() == before ? groups : moe.groups;
}

}  // namespace

void read_biased_router(const Field& config, const Model& model, double scale, ExpertGroups groups,
                        Numerics& numerics) {
  const Moe* const moe = model.find<Moe>();
  if (moe == nullptr) return;
  Router& router = numerics.router;
  router.sigmoid = router.biased = true;
  router.normalize = truthy(config["norm_topk_prob"], true);
  router.scale = config["routed_scaling_factor"].number(0, 1e6, scale);
  router.groups = scored_groups(config, *moe, groups, numerics);
}

namespace {

/// What DeepSeek's own code honours, and transformers does not.
void note_ignored_keys(const Field& config, const Model& model, std::string_view scoring, Numerics& numerics) {
  numerics.unsupported_if(config["scoring_func"].text(std::string(scoring)) != scoring, config["scoring_func"],
                          fmt::format("Caravan implements only {}", scoring));
  const Field every = config["moe_layer_freq"];
  numerics.unsupported_if(every.is_list() || every.integer({0, kMaxLayers}, 1) != 1, every);
  numerics.unsupported_if(config["mlp_layer_types"].present(), config["mlp_layer_types"],
                          "transformers ignores it in this family");
  const std::int64_t heads = model.find<LatentAttention>()->heads;
  const Field kv_heads = config["num_key_value_heads"];
  numerics.unsupported_if(
      head_count(kv_heads, heads) != heads, kv_heads,
      fmt::format("latent attention has keys and values for each of its {}", counted(heads, "head")));
}

void deepseek_v2_keys(const Field& config, const Model& model, Numerics& numerics) {
  note_ignored_keys(config, model, "softmax", numerics);
  numerics.rope.interleaved = true;
  Router& router = numerics.router;
  numerics.unsupported_if(router.normalize, config["norm_topk_prob"], "transformers ignores it in this family");
  router.normalize = false;
  router.scale = config["routed_scaling_factor"].number(0, 1e6, 1);
  // Its configs list groups even where the router ignores them.
  const Field method = config["topk_method"];
  const Moe* const moe = model.find<Moe>();
  if (moe == nullptr || method.text("greedy") == "greedy") return;
  numerics.unsupported_if(method.text() != "group_limited_greedy", method, "must be greedy or group_limited_greedy");
  router.groups = scored_groups(config, *moe, moe->groups, numerics);
  router.groups_by_best = true;
}

void deepseek_v3_keys(const Field& config, const Model& model, Numerics& numerics) {
  note_ignored_keys(config, model, "sigmoid", numerics);
  numerics.unsupported_if(config["topk_method"].text("noaux_tc") != "noaux_tc", config["topk_method"],
                          "Caravan implements only noaux_tc");
  numerics.rope.interleaved = truthy(config["rope_interleave"], true);
  read_biased_router(config, model, 2.5, {8, 4}, numerics);
}

void deepseek_v32_keys(const Field& config, const Model& model, Numerics& numerics) {
  read_biased_router(config, model, 2.5, {8, 4}, numerics);
}

void glm_moe_dsa_keys(const Field& config, const Model& model, Numerics& numerics) {
  read_biased_router(config, model, 2.5, {1, 1}, numerics);
}

void glm4_moe_keys(const Field& config, const Model& model, Numerics& numerics) {
  read_biased_router(config, model, 1, {1, 1}, numerics);
}

}  // namespace

std::vector<Family> deepseek_rows() {
  constexpr NumericsReader kV3Numerics{.context = 4096, .own_keys = deepseek_v3_keys};
  return {
      {.type = "deepseek_v2",
       .shape = deepseek_v2,
       .numerics = NumericsReader{.context = 2048, .own_keys = deepseek_v2_keys},
       .tensors = TensorNames{}},
      {.type = "deepseek_v3",
       .shape = deepseek_v3,
       .numerics = kV3Numerics,
       .tensors = TensorNames{},
       .balanced_by_bias = true},
      {.type = "deepseek_v32",
       .shape = deepseek_v32,
       .numerics = NumericsReader{.context = 163840, .own_keys = deepseek_v32_keys},
       .balanced_by_bias = true},
      {.type = "deepseek_v4", .shape = deepseek_v4, .balanced_by_bias = true},
      {.type = "glm4_moe",
       .shape = glm4_moe,
       .numerics =
           NumericsReader{.norm_epsilon = 1e-5, .context = 131072, .rotary_share = 0.5, .own_keys = glm4_moe_keys},
       .tensors = TensorNames{},
       .balanced_by_bias = true},
      {.type = "glm_moe_dsa",
       .shape = glm_moe_dsa,
       .numerics = NumericsReader{.norm_epsilon = 1e-5, .context = 202752, .own_keys = glm_moe_dsa_keys},
       .balanced_by_bias = true},
      {.type = "kimi_k2",
       .shape = deepseek_v3,
       .numerics = kV3Numerics,
       .tensors = TensorNames{.saved_type = "deepseek_v3"},
       .balanced_by_bias = true},
      {.type = "kimi_k25", .shape = deepseek_v3, .numerics = kV3Numerics, .multimodal = true, .balanced_by_bias = true},
  };
}

}  // namespace caravan::model::families
