#include "model/families/deepseek.h"
#include "model/families/families.h"

// DeepSeek-V4.1: V4 with summaries and indexers that layers share, and with Engram. transformers lacks it, so the keys
// mean what they do in DeepSeek's own code.
namespace caravan::model::families {
namespace {

std::vector<bool> layers_listed(const Field& list, const Model& model) {
  std::vector<bool> listed(model.layers.size());
  for (const Field& item : list.items()) listed[item.integer({0, model.layer_count() - 1})] = true;
  return listed;
}

void add_shared_attention(Model& model, const Field& config) {
  const Field ratio_list = config["compress_ratios"];
  const std::vector<Field> ratios = ratio_list.items();
  if (ratios.size() < model.layers.size()) ratio_list.refuse("the model has " + counted(model.layer_count(), "layer"));
  const auto pools = layers_listed(config["kv_source_layer_ids"], model);
  const auto indexes = layers_listed(config["index_source_layer_ids"], model);
  const std::int64_t preselects = config["candidate_source_layer_id"].integer({-1, kMaxLayers}, -1);
  const std::int64_t candidates = config["candidate_topk_blocks"].integer({0, kMaxWidth}, 0) *
                                  config["candidate_block_size"].integer({0, kMaxHeadDim}, 0);
  std::int64_t pooled_stride = 0;
  for (int i = 0; i < model.layer_count(); ++i) {
    CompressedAttention attention = windowed_compressed_attention(config);
    attention.head_norm = false;
    attention.stride = ratios[i].integer({0, kMaxSequence});
    if (attention.stride > 0) {
      if (pools[i]) pooled_stride = attention.stride;
      if (attention.stride != pooled_stride)
        ratios[i].refuse("must be that of the last of kv_source_layer_ids up to it");
      attention.summaries = pools[i] ? SummarySource::Shared : SummarySource::EarlierLayer;
      attention.indexer = read_indexer(config, 32, 512);
      if (!indexes[i]) attention.indexer.heads = 0;
      if (indexes[i] && preselects >= 0 && i > preselects) attention.indexer.candidates = candidates;
    }
    model.layers[i].push_back(attention);
  }
}

void add_engram(Model& model, const Field& config) {
  const std::vector<Field> layers = config["engram_layer_ids"].items();
  const Field size_list = config["engram_num_embeddings"];
  const std::vector<Field> sizes = size_list.items();
  if (sizes.size() < layers.size()) size_list.refuse("must have an entry for each of engram_layer_ids");
  for (std::size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = model.layers[layers[i].integer({0, model.layer_count() - 1})];
    if (!layer.empty()) layers[i].refuse("that layer is listed twice");
    layer.emplace_back(NgramEmbedding{.entries = sizes[i].integer({1, std::int64_t{1} << 40}),
                                      .hashes = (config["engram_max_ngram_size"].integer({2, 64}) - 1) *
                                                config["engram_n_heads"].integer({1, kMaxHeads}),
                                      .width = config["engram_head_dim"].integer({1, kMaxHeadDim})});
  }
}

Model deepseek_v41_text(const Field& config) {
  require_keys(config, {"vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "q_lora_rank",
                        "compress_ratios"});
  Model model = skeleton(config, {});
  model.streams = config["hc_mult"].integer({1, 64}, 4);
  model.weighs_last_streams = false;
  add_engram(model, config);
  add_shared_attention(model, config);
  add_to_every_layer(model, with_shared_experts(experts_only(config, "moe_intermediate_size", {}), config,
                                                config["n_shared_experts"].integer({0, 256}, 1)));
  if (mtp_layer_count(config) > 0) model.left_out.emplace_back("num_nextn_predict_layers (the DSpark draft model)");
  return model;
}

}  // namespace

std::vector<Family> deepseek_v41_rows() {
  return {
      {.type = "deepseek_v41", .shape = deepseek_v41_text, .multimodal = true, .balanced_by_bias = true},
      {.type = "deepseek_v41_text", .shape = deepseek_v41_text, .balanced_by_bias = true},
  };
}

}  // namespace caravan::model::families
