#include "model/families/common.h"

#include <algorithm>

namespace caravan::model::families {

std::int64_t width(const Field& field, std::int64_t fallback) { return field.integer({1, kMaxWidth}, fallback); }

bool drops(const Field& probability, double fallback) { return probability.number(0, 1, fallback) > 0; }

Model skeleton(const Field& config, const Defaults& defaults) {
  Model model;
  model.hidden = width(config["hidden_size"], defaults.hidden);
  model.vocabulary = config["vocab_size"].integer({1, kMaxVocabulary}, defaults.vocabulary);
  model.tied_embeddings = config["tie_word_embeddings"].flag(defaults.tied);
  model.context = config["max_position_embeddings"].integer({0, std::int64_t{1} << 40}, 0);
  model.layers.resize(config["num_hidden_layers"].integer({1, kMaxLayers}, defaults.layers));
  return model;
}

Attention attention_heads(const Field& config, const Defaults& defaults) {
  Attention attention;
  attention.heads = config["num_attention_heads"].integer({1, kMaxHeads}, defaults.heads);

  const Field kv_heads = config["num_key_value_heads"];
  const bool ungrouped = kv_heads.is_null() || defaults.kv_heads == 0;
  attention.kv_heads = kv_heads.integer({1, kMaxHeads}, ungrouped ? attention.heads : defaults.kv_heads);
  if (attention.heads % attention.kv_heads != 0) {
    kv_heads.refuse(fmt::format("must divide the {} attention heads", attention.heads));
  }

  const std::int64_t share = width(config["hidden_size"], defaults.hidden) / attention.heads;
  attention.head_dim = config["head_dim"].integer({1, kMaxHeadDim}, defaults.head_dim > 0 ? defaults.head_dim : share);
  if (attention.head_dim == 0) config["num_attention_heads"].refuse("cannot exceed the hidden size");
  attention.dropout = drops(config["attention_dropout"]);
  return attention;
}

std::int64_t window(const Field& config, std::int64_t fallback) {
  const Field field = config["sliding_window"];
  return field.is_null() ? 0 : field.integer({0, std::int64_t{1} << 40}, fallback);
}

Moe routed_experts(const Field& experts, std::int64_t default_experts, const Field& top_k, std::int64_t default_top_k) {
  const Moe moe{experts.integer({0, kMaxExperts}, default_experts), top_k.integer({1, kMaxExperts}, default_top_k)};
  if (moe.experts > 0 && moe.top_k > moe.experts) {
    top_k.refuse(fmt::format("{} cannot be chosen from {}", moe.top_k, counted(moe.experts, "expert")));
  }
  return moe;
}

std::vector<std::string> layer_types(const Field& field, int layers, const std::vector<std::string>& allowed) {
  std::vector<std::string> types;
  for (const Field& item : field.items()) {
    types.push_back(item.text());
    if (std::ranges::count(allowed, types.back()) == 0) item.refuse("must be one of: " + join(allowed));
  }
  if (field.present() && std::ssize(types) != layers) field.refuse("the model has " + counted(layers, "layer"));
  return types;
}

}  // namespace caravan::model::families
