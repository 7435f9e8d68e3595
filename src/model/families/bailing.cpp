#include <algorithm>

#include "model/families/common.h"
#include "model/families/families.h"

// Ant Group's Ling and Ring. transformers lacks them, so the keys mean what they do in the models' own code.
namespace caravan::model::families {
namespace {

/// Both generations have one `model_type`, and only the second normalises queries and keys.
bool is_second_generation(const Field& config) {
  return std::ranges::any_of(config["architectures"].items(),
                             [](const Field& name) { return name.text().starts_with("BailingMoeV2"); });
}

Model bailing_moe(const Field& config) {
  require_keys(config, {"vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"});
  Model model = skeleton(config, {});
  model.embedding_dropout = drops(config["embedding_dropout"]);
  Attention attention = attention_heads(config, {});
  attention.qkv_bias = config["use_qkv_bias"].flag(false);
  attention.out_bias = config["use_bias"].flag(false);
  attention.qk_norm = config["use_qk_norm"].flag(is_second_generation(config));
  add_to_every_layer(model, attention);

  const std::int64_t shared = config["num_shared_experts"].integer({0, 256}, 0);
  Moe moe = with_shared_experts(experts_only(config, "moe_intermediate_size", {}), config, shared);
  moe.shared_width = shared * width(config["moe_shared_expert_intermediate_size"], moe.width);
  const std::int64_t dense_layers = config["first_k_dense_replace"].integer({0, kMaxLayers}, 0);
  for (int i = 0; i < model.layer_count(); ++i) {
    model.layers[i].push_back(i < dense_layers ? Block(Mlp{config["intermediate_size"].integer({1, kMaxWidth})})
                                               : Block(moe));
  }
  model.mtp_layers.assign(mtp_layer_count(config), {attention, moe});
  if (config["use_sliding_window"].flag(false))
    model.left_out.emplace_back("use_sliding_window (attention is counted without a window)");
  return model;
}

}  // namespace

std::vector<Family> bailing_rows() { return {{.type = "bailing_moe", .shape = bailing_moe, .balanced_by_bias = true}}; }

}  // namespace caravan::model::families
