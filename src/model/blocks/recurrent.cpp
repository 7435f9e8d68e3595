#include "model/blocks/operation_list.h"

namespace caravan::model::blocks {
namespace {

/// Depthwise and causal, with its activation.
void convolution(OperationList& list, std::int64_t channels, std::int64_t weights_each) {
  list.add("convolution", MemoryBound{Kind::Convolution, channels, channels, channels, channels * weights_each, true});
}

void gated_norm(OperationList& list, std::int64_t width, std::int64_t parameters) {
  list.add("gated norm", MemoryBound{Kind::Norm, 2 * width, width, 2 * width, parameters, true});
}

/// Kimi's KDA has no convolution on its decay and its gate, which may each pass through a low rank.
void project_with_channel_decay(OperationList& list, const DeltaNet& block) {
  const std::int64_t keys = block.key_heads * block.key_dim;
  const std::int64_t values = block.value_heads * block.value_dim;
  std::vector<Projection> parts{{"q_proj", keys}, {"k_proj", keys}, {"v_proj", values}, {"b_proj", block.value_heads}};
  std::vector<Projection> narrow{{"f_a_proj", block.decay_rank}};
  if (block.gate_rank > 0) {
    narrow.push_back({"g_a_proj", block.gate_rank});
  } else {
    parts.push_back({"g_proj", values});
  }
  list.linear("delta in", list.hidden(), std::move(parts), Split::Output);
  list.linear("decay down", list.hidden(), std::move(narrow), Split::None).shares_input = true;
  list.linear("decay up", block.decay_rank, {{"f_b_proj", keys}}, Split::Output);
  if (block.gate_rank > 0) list.linear("gate up", block.gate_rank, {{"g_b_proj", values}}, Split::Output);
}

}  // namespace

void append(OperationList& list, const DeltaNet& block) {
  constexpr std::int64_t kChunk = 64;  // of flash-linear-attention's kernels, and of transformers
  const std::int64_t heads = block.value_heads;
  const std::int64_t keys = block.key_heads * block.key_dim;
  const std::int64_t values = heads * block.value_dim;
  const bool by_channel = block.decay_rank > 0;
  const std::int64_t decays = by_channel ? keys : heads;
  if (by_channel) {
    project_with_channel_decay(list, block);
  } else {
    list.linear(
        "delta in", list.hidden(),
        {{"q_proj", keys}, {"k_proj", keys}, {"v_proj", values}, {"in_proj_z", values}, {"in_proj_ba", 2 * heads}},
        Split::Output);
  }
  convolution(list, 2 * keys + values, block.kernel);
  list.weights("decay", heads + decays);

  // Within a chunk: K K', Q K', the corrected keys and values, and the output. The state is read twice and written
  // once.
  const std::int64_t multiply_adds =
      kChunk * (3 * block.key_dim + 2 * block.value_dim) + 3 * block.key_dim * block.value_dim;
  // The kernels take queries and keys repeated for each value head, and keep each chunk's triangular inverse. With a
  // decay for each channel they keep its Q K' too.
  const std::int64_t read = heads * (2 * block.key_dim + block.value_dim + 1) + decays;
  list.add("delta rule",
           Scan{heads, heads * multiply_adds, read, values, read + heads * kChunk * (by_channel ? 2 : 1)});
  gated_norm(list, values, block.value_dim);
  list.linear("delta out", values, {{"o_proj", list.hidden()}}, Split::Input);
}

void append(OperationList& list, const Mamba& block) {
  const std::int64_t inner = block.heads * block.head_dim;
  const std::int64_t channels = inner + 2 * block.groups * block.state;
  list.linear("mamba in", list.hidden(), {{"in_proj", inner + channels + block.heads}}, Split::Output, block.bias);
  convolution(list, channels, block.kernel + (block.kernel_bias ? 1 : 0));
  list.weights("decay and skip", 3 * block.heads);

  // Within a chunk: each group's C B', applied to each head's input. The state is written once and read once.
  const std::int64_t multiply_adds = block.chunk * (block.groups * block.state + inner) + 2 * inner * block.state;
  const std::int64_t read = channels + block.heads;
  list.add("state space", Scan{block.heads, multiply_adds, read, inner, read});
  gated_norm(list, inner, inner);
  list.linear("mamba out", inner, {{"out_proj", list.hidden()}}, Split::Input, block.bias);
}

}  // namespace caravan::model::blocks
