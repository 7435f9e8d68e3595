#include <set>

#include "model/families/families.h"
#include "model/families/qwen.h"

// Qwen4: Qwen3.5's layers with an indexer, gated residual streams and, beside experts, n-gram embeddings.
namespace caravan::model::families {
namespace {

constexpr Defaults kDefaults{
    .vocabulary = 248320, .hidden = 2048, .layers = 40, .heads = 16, .kv_heads = 2, .head_dim = 256};

Attention sparse_attention(const Field& config, std::int64_t index_heads) {
  Attention attention = normed_attention(config, kDefaults);
  attention.output_gate = true;
  const Field key_heads = config["indexer_kv_heads"];
  if (head_count(key_heads, 1) != 1) key_heads.refuse("this family's indexer has one key for all heads");
  attention.indexer = {.heads = head_count(config["indexer_n_heads"], index_heads),
                       .head_dim = head_size(config["indexer_head_dim"], 256),
                       .top_k = config["indexer_budget"].integer({1, kMaxSequence}, 2048),
                       .pool = config["indexer_compress_ratio"].integer({1, kMaxSequence}, 4)};
  return attention;
}

Model hybrid(const Field& config, std::int64_t index_heads, const Block& feed_forward) {
  Model model = skeleton(config, kDefaults);
  model.streams = config["hc_count"].integer({2, 64}, 4);
  model.stream_gate_rank = width(config["hc_lowrank"], 320);
  model.norm_before = false;
  const Attention attention = sparse_attention(config, index_heads);
  const DeltaNet delta = delta_net(config);
  const std::int64_t interval = config["full_attention_interval"].integer({1, kMaxLayers}, 4);
  const auto indexed =
      indexed_layers(config, model, "linear_attention", [&](int i) { return (i + 1) % interval == 0; });
  for (int i = 0; i < model.layer_count(); ++i)
    model.layers[i] = {indexed[i] ? Block(attention) : Block(delta), feed_forward};
  model.mtp_layers.assign(mtp_layer_count(config), {attention, feed_forward});
  return model;
}

std::int64_t prime_after(std::int64_t number) {
  const auto is_prime = [](std::int64_t candidate) {
    for (std::int64_t divisor = 2; divisor * divisor <= candidate; ++divisor) {
      if (candidate % divisor == 0) return false;
    }
    return candidate > 1;
  };
  ++number;
  while (!is_prime(number)) ++number;
  return number;
}

/// Each hash of each layer takes the next prime for its number of rows. `ple_layer_ids` counts from 1.
void add_ngram_embeddings(Model& model, const Field& config) {
  constexpr std::int64_t kMaxHashes = 4096;
  const Field listed = config["ple_layer_ids"];
  std::set<std::int64_t> layers;
  for (const Field& item : listed.items()) layers.insert(item.integer({1, model.layer_count()}) - 1);
  if (layers.empty()) return;
  const std::int64_t hashes = (config["ngram_size"].integer({2, 64}, 3) - 1) * head_count(config["heads_per_ngram"], 8);
  if (hashes * std::ssize(layers) > kMaxHashes)
    listed.refuse(fmt::format("with {} hashes each they pass the limit of {}", hashes, kMaxHashes));
  const Field all = config["ple_embed_dim"];
  const std::int64_t row = width(all, model.hidden);
  if (row % hashes != 0) all.refuse(fmt::format("must be a multiple of the {} n-gram heads", hashes));
  const std::int64_t multiple = width(config["make_ngram_vocab_size_divisible_by"], 128);
  std::int64_t prime = config["ngram_vocab_size_base"].integer({1, std::int64_t{1} << 30}, 20'000'000) - 1;
  for (const std::int64_t i : layers) {
    std::int64_t entries = 0;
    for (std::int64_t hash = 0; hash < hashes; ++hash) {
      prime = prime_after(prime);
      entries += prime;
    }
    const NgramEmbedding block{.entries = (entries + multiple - 1) / multiple * multiple,
                               .hashes = hashes,
                               .width = row / hashes,
                               .kernel = head_size(config["ple_conv_kernel_size"], 4)};
    model.layers[i].insert(model.layers[i].begin(), block);
  }
}

Model qwen4_text(const Field& config) {
  Model model = hybrid(config, 16, Mlp{width(config["intermediate_size"], 12288)});
  if (!config["ple_layer_ids"].items().empty())
    model.left_out.emplace_back("ple_layer_ids (transformers builds n-gram embeddings only in qwen4_moe)");
  return model;
}

Model qwen4_moe_text(const Field& config) {
  const Moe moe = with_gated_shared_expert(experts_only(config, "moe_intermediate_size", {512, 10, 512}), config, 512);
  Model model = hybrid(config, 4, moe);
  add_ngram_embeddings(model, config);
  return model;
}

}  // namespace

std::vector<Family> qwen4_rows() {
  return {
      {.type = "qwen4", .shape = qwen4_text, .multimodal = true},
      {.type = "qwen4_moe", .shape = qwen4_moe_text, .multimodal = true},
      {.type = "qwen4_moe_text", .shape = qwen4_moe_text},
      {.type = "qwen4_text", .shape = qwen4_text},
  };
}

}  // namespace caravan::model::families
