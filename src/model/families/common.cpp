#include "model/families/common.h"

#include <algorithm>

namespace caravan::model::families {
namespace {

/// transformers 4 and 5 write different ones of these for the same family.
Field expert_count(const Field& config) {
  return config.any_of({"n_routed_experts", "num_local_experts", "num_experts"});
}

}  // namespace

std::int64_t width(const Field& field, std::int64_t fallback) { return field.integer({1, kMaxWidth}, fallback); }

std::int64_t head_count(const Field& field, std::int64_t fallback) { return field.integer({1, kMaxHeads}, fallback); }

std::int64_t head_size(const Field& field, std::int64_t fallback) { return field.integer({1, kMaxHeadDim}, fallback); }

bool drops(const Field& probability, double fallback) { return probability.number(0, 1, fallback) > 0; }

Model skeleton(const Field& config, const Defaults& defaults) {
  // transformers gives a default for a key that is left out, but can build no model from a null in these.
  const auto refuse_null = [&](std::string_view key) {
    if (config[key].is_null()) config[key].refuse("must be a whole number");
  };
  for (const char* const key : {"hidden_size", "vocab_size", "num_attention_heads"}) refuse_null(key);
  if (!config.any_of({"layers_block_type", "hybrid_override_pattern"}).present()) refuse_null("num_hidden_layers");
  Model model;
  model.hidden = width(config["hidden_size"], defaults.hidden);
  model.vocabulary = config["vocab_size"].integer({1, kMaxVocabulary}, defaults.vocabulary);
  model.tied_embeddings = config["tie_word_embeddings"].flag(defaults.tied);
  const Field context = config["max_position_embeddings"];
  model.context = context.is_null() ? 0 : context.integer({0, std::int64_t{1} << 40}, 0);
  model.layers.resize(config["num_hidden_layers"].integer({1, kMaxLayers}, defaults.layers));
  return model;
}

Attention attention_heads(const Field& config, const Defaults& defaults) {
  Attention attention;
  attention.heads = head_count(config["num_attention_heads"], defaults.heads);

  const Field kv_heads = config["num_key_value_heads"];
  const bool ungrouped = kv_heads.is_null() || defaults.kv_heads == 0;
  attention.kv_heads = head_count(kv_heads, ungrouped ? attention.heads : defaults.kv_heads);
  if (attention.heads % attention.kv_heads != 0) {
    kv_heads.refuse(fmt::format("must divide the {} attention heads", attention.heads));
  }

  const std::int64_t share = width(config["hidden_size"], defaults.hidden) / attention.heads;
  const Field head_dim = config["head_dim"];
  attention.head_dim = head_size(head_dim, head_dim.is_null() || defaults.head_dim == 0 ? share : defaults.head_dim);
  if (attention.head_dim == 0) config["num_attention_heads"].refuse("cannot exceed the hidden size");
  attention.dropout = drops(config["attention_dropout"]);
  return attention;
}

std::int64_t window(const Field& config, std::int64_t fallback) {
  const Field field = config["sliding_window"];
  return field.is_null() ? 0 : field.integer({0, std::int64_t{1} << 40}, fallback);
}

Indexer read_indexer(const Field& config, std::int64_t default_heads, std::int64_t default_top_k) {
  return {head_count(config["index_n_heads"], default_heads), head_size(config["index_head_dim"], 128),
          config["index_topk"].integer({1, kMaxSequence}, default_top_k)};
}

LatentAttention latent_attention(const Field& config, const LatentDefaults& defaults) {
  const Field q_rank = config["q_lora_rank"];
  const std::int64_t plain_dim = config["qk_nope_head_dim"].integer({0, kMaxHeadDim}, defaults.plain_dim);
  const Field rotary_dim = config["qk_rope_head_dim"];
  const std::int64_t least = defaults.rotary || plain_dim == 0 ? 1 : 0;
  if (!rotary_dim.present() && defaults.rotary_dim < least) config["qk_nope_head_dim"].refuse("a key needs a size");
  return {.heads = head_count(config["num_attention_heads"], defaults.heads),
          .q_rank = q_rank.is_null() ? 0 : width(q_rank, defaults.q_rank),
          .kv_rank = width(config["kv_lora_rank"], defaults.kv_rank),
          .plain_dim = plain_dim,
          .rotary_dim = rotary_dim.integer({least, kMaxHeadDim}, defaults.rotary_dim),
          .value_dim = head_size(config["v_head_dim"], defaults.value_dim),
          .bias = config["attention_bias"].flag(false),
          .dropout = drops(config["attention_dropout"]),
          .rotary = defaults.rotary};
}

Attention normed_attention(const Field& config, const Defaults& defaults) {
  Attention attention = attention_heads(config, defaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(false);
  attention.qk_norm = true;
  return attention;
}

Moe routed_experts(const Field& experts, const Field& top_k, const Field& expert_width,
                   const ExpertDefaults& defaults) {
  const Moe moe{experts.integer({1, kMaxExperts}, defaults.experts), top_k.integer({1, kMaxExperts}, defaults.top_k),
                expert_width.integer({1, kMaxWidth}, defaults.width)};
  if (moe.top_k > moe.experts) {
    top_k.refuse(fmt::format("{} cannot be chosen from {}", moe.top_k, counted(moe.experts, "expert")));
  }
  return moe;
}

Moe experts_only(const Field& config, std::string_view width_key, const ExpertDefaults& defaults) {
  return routed_experts(expert_count(config), config["num_experts_per_tok"], config[width_key], defaults);
}

Moe experts_or_none(const Field& config, const ExpertDefaults& defaults) {
  if (expert_count(config).integer({0, kMaxExperts}, defaults.experts) == 0) return {};
  return experts_only(config, "moe_intermediate_size", defaults);
}

Moe with_shared_experts(Moe moe, const Field& config, std::int64_t count) {
  moe.shared_width = count * moe.width;
  moe.groups.count = config.any_of({"num_expert_group", "n_group"}).integer({1, kMaxExperts}, 1);
  moe.groups.chosen = config["topk_group"].integer({1, kMaxExperts}, 1);
  return moe;
}

std::string one_of(const Field& field, const std::vector<std::string>& allowed) {
  if (std::ranges::count(allowed, field.text()) == 0) field.refuse("must be one of: " + join(allowed));
  return field.text();
}

std::vector<bool> layers_marked(const Field& list, const Model& model, const std::string& yes, const std::string& no,
                                const std::function<bool(int)>& rule) {
  const std::vector<Field> items = list.items();
  if (list.present() && items.size() != model.layers.size())
    list.refuse("the model has " + counted(model.layer_count(), "layer"));
  std::vector<bool> marked(model.layers.size());
  for (int i = 0; i < model.layer_count(); ++i)
    marked[i] = list.present() ? one_of(items[i], {yes, no}) == yes : rule(i);
  return marked;
}

std::vector<bool> indexed_layers(const Field& config, const Model& model, const std::string& other,
                                 const std::function<bool(int)>& rule) {
  const Field list = config["layer_types"];
  const std::vector<Field> items = list.items();
  if (list.present() && items.size() != model.layers.size())
    list.refuse("the model has " + counted(model.layer_count(), "layer"));
  std::vector<std::string> names{"full_attention", "indexed_attention", "deepseek_sparse_attention",
                                 "minimax_m3_sparse", "qwen_sparse_attention"};
  if (other != names.front()) names.insert(names.begin(), other);
  std::vector<bool> indexed(model.layers.size());
  for (int i = 0; i < model.layer_count(); ++i)
    indexed[i] = list.present() ? one_of(items[i], names) != other : rule(i);
  return indexed;
}

std::vector<bool> layers_flagged(const Field& list, const Model& model, const std::function<bool(int)>& rule) {
  const std::vector<Field> items = list.items();
  if (list.present() && items.size() < model.layers.size())
    list.refuse("the model has " + counted(model.layer_count(), "layer"));
  std::vector<bool> flagged(model.layers.size());
  for (int i = 0; i < model.layer_count(); ++i) flagged[i] = list.present() ? items[i].number(0, 1e18) != 0 : rule(i);
  return flagged;
}

std::vector<bool> rotary_layers(const Field& config, int layers) {
  const Field listed = config["no_rope_layers"];
  const std::vector<Field> items = listed.items();
  if (!items.empty() && std::ssize(items) < layers) listed.refuse("the model has " + counted(layers, "layer"));
  const std::int64_t interval = config["no_rope_layer_interval"].integer({1, kMaxLayers}, 4);
  std::vector<bool> rotary(layers);
  for (int i = 0; i < layers; ++i) rotary[i] = items.empty() ? (i + 1) % interval != 0 : items[i].integer({0, 1}) == 1;
  return rotary;
}

void add_mlp_or_experts(Model& model, const Field& config, const Mlp& mlp, const Moe& moe,
                        const std::function<bool(int)>& sparse) {
  const auto marked = layers_marked(config["mlp_layer_types"], model, "sparse", "dense", sparse);
  for (int i = 0; i < model.layer_count(); ++i)
    model.layers[i].push_back(marked[i] && moe.experts > 0 ? Block(moe) : Block(mlp));
}

void note_ignored(Model& model, std::string_view key, bool differs) {
  if (differs) model.left_out.push_back(fmt::format("{} (transformers ignores it)", key));
}

void require_keys(const Field& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (!config[key].present()) throw InputError("{} is missing, and this family has no default", config[key].where());
  }
}

void add_attention(Model& model, const Field& config, const Attention& attention,
                   const std::function<bool(int)>& slides) {
  Attention full = attention;
  full.window = 0;
  const auto sliding = layers_marked(config["layer_types"], model, "sliding_attention", "full_attention", slides);
  for (int i = 0; i < model.layer_count(); ++i) model.layers[i] = {sliding[i] ? attention : full};
}

void add_to_every_layer(Model& model, const Block& block) {
  for (Layer& layer : model.layers) layer.push_back(block);
}

std::int64_t mtp_layer_count(const Field& config) {
  return config.any_of({"num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers"})
      .integer({0, kMaxMtpLayers}, 0);
}

}  // namespace caravan::model::families
