#include "model/blocks/operation_list.h"

namespace caravan::model::blocks {
namespace {

void rotary(OperationList& list, std::int64_t width) {
  list.add("rotary", MemoryBound{Kind::Rotary, width, width, 0, 0, true});
}

std::int64_t qk_norm_weights(const Attention& block, std::int64_t queries, std::int64_t keys) {
  if (block.qk_weights == NormWeights::None) return 0;
  if (block.qk_weights == NormWeights::AllHeads) return queries + keys;
  return keys > 0 ? 2 * block.head_dim : block.head_dim;
}

CoreAttention index_scores(const Indexer& indexer, std::int64_t stride) {
  CoreAttention scores{.heads = indexer.heads,
                       .kv_heads = 1,
                       .key_dim = indexer.head_dim,
                       .stride = stride,
                       .selected = indexer.candidates};
  (stride > 0 ? scores.cached_per_summary : scores.cached) = indexer.head_dim;
  return scores;
}

/// Scores the keys, which the caller has made. As in Megatron-LM, every rank holds the indexer's weights whole.
void index(OperationList& list, const Indexer& indexer, std::int64_t q_rank, std::string_view q_name,
           std::int64_t stride, bool owns_keys = true) {
  list.linear("index q", q_rank, {{q_name, indexer.heads * indexer.head_dim}}, Split::None).shares_input = true;
  list.linear("index weights", list.hidden(), {{"weights_proj", indexer.heads}}, Split::None).shares_input = true;
  CoreAttention scores = index_scores(indexer, stride);
  if (!owns_keys) scores.cached_per_summary = 0;
  list.add("index", scores);
}

/// Beside GQA, an indexer projects its queries and its one key from the block's input, and pools by the mean.
void index_input(OperationList& list, const Indexer& indexer) {
  const std::int64_t both = (indexer.heads + 1) * indexer.head_dim;
  list.linear("index qk", list.hidden(), {{"index_qk_proj", both}}, Split::None).shares_input = true;
  list.norm("index norms", both, 2 * indexer.head_dim);
  CoreAttention scores = index_scores(indexer, indexer.pool);
  scores.splits_queries = true;
  list.add("index", scores);
}

/// Beside MLA, an indexer takes its queries from their latent, and pools by a learned softmax.
void index_latent(OperationList& list, const Indexer& indexer, std::int64_t q_rank) {
  const std::int64_t width = indexer.head_dim;
  list.linear("index k", list.hidden(), {{"wk", width}}, Split::None).shares_input = true;
  list.norm("index k norm", width, 2 * width);
  if (indexer.pool > 0) {
    list.add("index pool gate", Matmul{.in = list.hidden(), .out = width, .shares_input = true});
    list.add("index pool",
             MemoryBound{Kind::Activation, 2 * width, width / indexer.pool, 2 * width, indexer.pool * width});
  }
  index(list, indexer, q_rank, "wq_b", indexer.pool);
}

/// Pools every `stride` tokens into a summary of `width`. Overlapping summaries take two shares of each token.
void summarise(OperationList& list, std::int64_t width, std::int64_t stride, bool overlap) {
  const std::int64_t shares = overlap ? 2 * width : width;
  list.linear("summary in", list.hidden(), {{"compressor.kv_proj", shares}, {"compressor.gate_proj", shares}},
              Split::None)
      .shares_input = true;
  const std::int64_t position_bias = stride * shares;
  list.add("summary", MemoryBound{Kind::Activation, 2 * shares, width / stride, 2 * shares, position_bias + width});
}

/// Summaries that neither overlap nor have a position bias, and the indexer's key for each. One token needs no gate.
void summarise_for_all(OperationList& list, const CompressedAttention& block) {
  const std::int64_t width = block.head_dim;
  std::vector<Projection> parts{{"compressor.kv_proj", width}};
  if (block.stride > 1) parts.push_back({"compressor.gate_proj", width});
  const std::int64_t read = block.stride > 1 ? 2 * width : width;
  list.linear("summary in", list.hidden(), std::move(parts), Split::None).shares_input = true;
  list.add("summary", MemoryBound{Kind::Activation, read, width / block.stride, read, width});
  if (block.indexer.heads == 0) return;
  list.linear("index k", width, {{"indexer.k_proj", block.indexer.head_dim}}, Split::None);
  list.norm("index k norm", block.indexer.head_dim, block.indexer.head_dim);
}

}  // namespace

void append(OperationList& list, const Attention& block) {
  const std::int64_t queries = block.heads * block.head_dim;
  const std::int64_t keys = block.keys == KeySource::EarlierLayer ? 0 : block.kv_heads * block.head_dim;
  const std::int64_t value_dim = block.value_dim > 0 ? block.value_dim : block.head_dim;
  const std::int64_t values = block.keys == KeySource::EarlierLayer ? 0 : block.kv_heads * value_dim;
  const std::int64_t outputs = block.heads * value_dim;
  std::vector<Projection> parts{{"q_proj", block.output_gate && !block.separate_gate ? queries + outputs : queries}};
  if (block.keys != KeySource::EarlierLayer) parts.push_back({"k_proj", keys});
  if (block.keys == KeySource::TwoProjections) parts.push_back({"v_proj", values});
  list.linear("qkv", list.hidden(), std::move(parts), Split::Output, block.qkv_bias);
  if (block.output_gate && block.separate_gate)
    list.linear("gate in", list.hidden(), {{"gate_proj", outputs}}, Split::Output).shares_input = true;
  if (block.qk_norm) list.norm("qk norm", queries + keys, qk_norm_weights(block, queries, keys), true);
  if (block.rotary) rotary(list, queries + keys);
  if (block.sinks) list.weights("sinks", block.heads);
  if (block.indexer.heads > 0) index_input(list, block.indexer);
  list.add("attention", CoreAttention{.heads = block.heads,
                                      .kv_heads = block.kv_heads,
                                      .key_dim = block.head_dim,
                                      .value_dim = value_dim,
                                      .window = block.window,
                                      .cached = keys + values,
                                      .dropout = block.dropout,
                                      .chunk = block.chunk,
                                      .selected = block.indexer.top_k});
  if (block.output_gate) list.gate("attention gate", outputs, true);
  list.linear("attention out", outputs, {{"o_proj", list.hidden()}}, Split::Input, block.out_bias);
}

void append(OperationList& list, const LatentAttention& block) {
  const std::int64_t hidden = list.hidden();
  const std::int64_t key_dim = block.plain_dim + block.rotary_dim;
  const std::int64_t latent = block.kv_rank + block.rotary_dim;
  const std::int64_t outputs = block.heads * block.value_dim;
  if (block.output_gate) list.linear("gate in", hidden, {{"g_proj", outputs}}, Split::Output);
  if (block.q_rank > 0) {
    list.linear("q down", hidden, {{"q_a_proj", block.q_rank}}, Split::None, block.bias).shares_input =
        block.output_gate;
    list.norm("q norm", block.q_rank, block.q_rank);
  }
  const Projection queries{block.q_rank > 0 ? "q_b_proj" : "q_proj", block.heads * key_dim};
  list.linear("q up", block.q_rank > 0 ? block.q_rank : hidden, {queries}, Split::Output).shares_input =
      block.output_gate && block.q_rank == 0;
  list.linear("kv down", hidden, {{"kv_a_proj_with_mqa", latent}}, Split::None, block.bias).shares_input = true;
  list.norm("kv norm", block.kv_rank, block.kv_rank);
  list.linear("kv up", block.kv_rank, {{"kv_b_proj", block.heads * (block.plain_dim + block.value_dim)}},
              Split::Output);
  // Without positions, the part of the key that the heads share is still copied to each.
  if (block.rotary_dim > 0) rotary(list, (block.rotary ? 2 : 1) * block.heads * key_dim);
  if (block.indexer.heads > 0) index_latent(list, block.indexer, block.q_rank);
  list.add("attention", CoreAttention{.heads = block.heads,
                                      .kv_heads = block.heads,
                                      .key_dim = key_dim,
                                      .value_dim = block.value_dim,
                                      .cached = latent,
                                      .dropout = block.dropout,
                                      .selected = block.indexer.top_k});
  if (block.output_gate) list.gate("attention gate", outputs, true);
  list.linear("attention out", outputs, {{"o_proj", hidden}}, Split::Input, block.bias);
}

void append(OperationList& list, const CompressedAttention& block) {
  const std::int64_t hidden = list.hidden();
  const std::int64_t queries = block.heads * block.head_dim;
  const bool sparse = block.indexer.top_k > 0;
  list.linear("q down", hidden, {{"q_a_proj", block.q_rank}}, Split::None);
  list.norm("q norm", block.q_rank, block.q_rank);
  list.linear("q up", block.q_rank, {{"q_b_proj", queries}}, Split::Output);
  if (block.head_norm) list.norm("q head norm", queries, 0, true);
  list.linear("kv", hidden, {{"kv_proj", block.head_dim}}, Split::None).shares_input = true;
  list.norm("kv norm", block.head_dim, block.head_dim);
  rotary(list, queries + block.head_dim);
  if (block.summaries == SummarySource::Shared) summarise_for_all(list, block);
  if (block.summaries == SummarySource::Separate && block.stride > 0) {
    summarise(list, block.head_dim, block.stride, sparse);
    if (sparse) summarise(list, block.indexer.head_dim, block.stride, true);
  }
  const bool owns = block.summaries != SummarySource::EarlierLayer;
  if (block.indexer.heads > 0) index(list, block.indexer, block.q_rank, "indexer.q_b_proj", block.stride, owns);
  list.weights("sinks", block.heads);
  list.add("attention", CoreAttention{.heads = block.heads,
                                      .kv_heads = 1,
                                      .key_dim = block.head_dim,
                                      .value_dim = block.head_dim,
                                      .window = block.window,
                                      .cached = block.head_dim,
                                      .dropout = block.dropout,
                                      .stride = block.stride,
                                      .selected = block.indexer.top_k,
                                      .cached_per_summary = owns ? block.head_dim : 0});

  // The groups lie on the ranks that hold their heads, so nothing is gathered, and the rotation saves their input.
  list.add("rotary back", MemoryBound{Kind::Rotary, queries, queries, queries, 0, true});
  const std::int64_t grouped = block.out_groups * block.out_rank;
  list.linear("group out", queries / block.out_groups, {{"o_a_proj", grouped}}, Split::Output).shares_input = true;
  list.linear("attention out", grouped, {{"o_b_proj", hidden}}, Split::Input);
}

}  // namespace caravan::model::blocks
