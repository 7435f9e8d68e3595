#include "model/families/common.h"
#include "model/families/families.h"

// MiniMax-M3: GQA over the blocks of keys that an indexer picks.
namespace caravan::model::families {
namespace {

/// MiniMax's own `sparse_attention_config` wins over transformers' keys.
Indexer block_indexer(const Field& config) {
  const auto read = [&](std::string_view theirs, std::string_view flat, std::int64_t max, std::int64_t fallback) {
    return config["sparse_attention_config"][theirs].integer({1, max}, config[flat].integer({1, max}, fallback));
  };
  return {.heads = read("sparse_num_index_heads", "index_n_heads", kMaxHeads, 4),
          .head_dim = read("sparse_index_dim", "index_head_dim", kMaxHeadDim, 128),
          .top_k = read("sparse_topk_blocks", "index_topk_blocks", kMaxSequence, 16) *
                   read("sparse_block_size", "index_block_size", kMaxSequence, 128)};
}

Model minimax_m3_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 200064, .hidden = 6144, .layers = 60, .heads = 64, .kv_heads = 4, .head_dim = 128};
  Model model = skeleton(config, kDefaults);
  Attention full = attention_heads(config, kDefaults);
  full.qk_norm = true;
  Attention sparse = full;
  sparse.indexer = block_indexer(config);
  const Field table = config["sparse_attention_config"];
  const auto flagged = layers_flagged(table["sparse_attention_freq"], model, [](int) { return false; });
  const auto indexed = indexed_layers(config, model, "full_attention", [&](int i) { return flagged[i]; });
  for (int i = 0; i < model.layer_count(); ++i) model.layers[i] = {indexed[i] ? sparse : full};

  Moe moe = experts_only(config, "intermediate_size", {128, 4, 3072});
  moe.shared_width = config["shared_intermediate_size"].integer({0, kMaxWidth}, 3072);
  const auto routed = layers_flagged(config["moe_layer_freq"], model, [](int) { return true; });
  add_mlp_or_experts(model, config, {width(config["dense_intermediate_size"], 12288)}, moe,
                     [&](int i) { return routed[i]; });
  model.mtp_layers.assign(config["num_mtp_modules"].integer({0, kMaxMtpLayers}, 0), model.layers.back());

  note_ignored(model, "attention_output_gate", config["attention_output_gate"].flag(false));
  note_ignored(model, "use_qk_norm", !config["use_qk_norm"].flag(true));
  note_ignored(model, "qk_norm_type", config["qk_norm_type"].text("per_head") != "per_head");
  note_ignored(model, "n_shared_experts", config["n_shared_experts"].integer({0, 256}, 1) != 1);
  const auto keys_only = layers_flagged(table["sparse_disable_index_value"], model, [](int) { return true; });
  bool has_values = false;
  for (int i = 0; i < model.layer_count(); ++i) has_values = has_values || (indexed[i] && !keys_only[i]);
  note_ignored(model, "sparse_disable_index_value", has_values);
  return model;
}

}  // namespace

std::vector<Family> minimax_rows() {
  return {
      {.type = "minimax_m3_vl", .shape = minimax_m3_text, .multimodal = true, .balanced_by_bias = true},
      {.type = "minimax_m3_vl_text", .shape = minimax_m3_text, .balanced_by_bias = true},
  };
}

}  // namespace caravan::model::families
