#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace caravan::model {

// Limits on a config, well above any real model.
inline constexpr std::int64_t kMaxLayers = 2048;
inline constexpr std::int64_t kMaxExperts = 65536;
inline constexpr std::int64_t kMaxHeads = 4096;
inline constexpr std::int64_t kMaxHeadDim = 8192;
inline constexpr std::int64_t kMaxWidth = 1 << 20;
inline constexpr std::int64_t kMaxVocabulary = 1 << 24;
inline constexpr std::int64_t kMaxSequence = 1 << 24;
inline constexpr std::int64_t kMaxMtpLayers = 16;

/// What the weights of the norm on queries and keys span.
enum class NormWeights { OneHead, AllHeads, None };

/// Where the keys and values of attention come from.
enum class KeySource { TwoProjections, OneProjection, EarlierLayer };

/// Makes attention sparse: a small attention without values scores every key, and the best `top_k` are attended to.
struct Indexer {
  /// 0 if the layer reuses the choice of an earlier one.
  std::int64_t heads = 0;
  std::int64_t head_dim = 0;
  /// 0 if attention is not sparse.
  std::int64_t top_k = 0;
  /// It scores one pooled key for every so many tokens, and picks them together; 0 for a key to each token.
  std::int64_t pool = 0;
  /// It scores only so many keys, which an earlier indexer has picked; 0 for all.
  std::int64_t candidates = 0;
  bool operator==(const Indexer&) const = default;
};

/// Multi-head attention, with grouped keys and values if `kv_heads` is below `heads`.
struct Attention {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// A query sees at most this many tokens, itself included; 0 for all before it.
  std::int64_t window = 0;
  bool qkv_bias = false;
  bool out_bias = false;
  bool qk_norm = false;
  bool rotary = true;
  bool dropout = false;
  /// A learned score for each head joins the softmax.
  bool sinks = false;
  /// A query sees only its own chunk of this many tokens; 0 for no chunks.
  std::int64_t chunk = 0;
  NormWeights qk_weights = NormWeights::OneHead;
  /// The query projection is twice as wide, and its other half gates the output.
  bool output_gate = false;
  KeySource keys = KeySource::TwoProjections;
  /// The size of a head's values; 0 for `head_dim`.
  std::int64_t value_dim = 0;
  /// The output's gate has a projection of its own, without a bias.
  bool separate_gate = false;
  Indexer indexer;
  bool operator==(const Attention&) const = default;
};

/// DeepSeek's attention, whose keys and values expand from one short vector per token.
struct LatentAttention {
  std::int64_t heads = 0;
  /// 0 if the queries are projected directly.
  std::int64_t q_rank = 0;
  std::int64_t kv_rank = 0;
  std::int64_t plain_dim = 0;
  std::int64_t rotary_dim = 0;
  std::int64_t value_dim = 0;
  bool bias = false;
  bool dropout = false;
  Indexer indexer;
  /// Otherwise the values of `rotary_dim` are only shared by the heads, and carry no position.
  bool rotary = true;
  /// A projection of the block's input gates the output.
  bool output_gate = false;
  bool operator==(const LatentAttention&) const = default;
};

/// Where the summaries of compressed attention come from. In DeepSeek-V4 the attention and its indexer each pool their
/// own. In V4.1 a few layers pool one set, which serves their indexer and the layers that follow.
enum class SummarySource { Separate, Shared, EarlierLayer };

/// DeepSeek-V4's attention: one vector per token is key and value to all heads, within a short window. The rest of the
/// past is seen through summaries.
struct CompressedAttention {
  std::int64_t heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t q_rank = 0;
  /// Each group of heads is projected to `out_rank` on its own before the groups are mixed.
  std::int64_t out_groups = 0;
  std::int64_t out_rank = 0;
  std::int64_t window = 0;
  /// Tokens to a summary; 0 for the window alone.
  std::int64_t stride = 0;
  Indexer indexer;
  bool dropout = false;
  SummarySource summaries = SummarySource::Separate;
  /// On the queries of each head.
  bool head_norm = true;
  bool operator==(const CompressedAttention&) const = default;
};

/// Linear attention by the gated delta rule.
struct DeltaNet {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_dim = 0;
  std::int64_t value_dim = 0;
  /// Taps of the convolution over the sequence.
  std::int64_t kernel = 0;
  /// Above 0 for Kimi's KDA, where each channel of a key decays at its own rate, from a projection of this rank.
  std::int64_t decay_rank = 0;
  /// Of the projection that gates the output; 0 for full rank.
  std::int64_t gate_rank = 0;
  bool operator==(const DeltaNet&) const = default;
};

/// A Mamba-2 state-space layer.
struct Mamba {
  std::int64_t heads = 0;
  std::int64_t head_dim = 0;
  /// The heads of a group share the vectors that write and read the state.
  std::int64_t groups = 0;
  std::int64_t state = 0;
  std::int64_t kernel = 0;
  std::int64_t chunk = 0;
  bool bias = false;
  bool kernel_bias = false;
  bool operator==(const Mamba&) const = default;
};

/// Gemma's per-layer embedding: a short vector for the token, gated by the residual stream and added to it.
struct LayerInput {
  std::int64_t width = 0;
  std::int64_t vocabulary = 0;
  bool operator==(const LayerInput&) const = default;
};

/// Hashes of the last few tokens pick rows of a table, which the residual streams gate and take in: DeepSeek's Engram,
/// and Qwen4's PLE. It has neither a norm before it nor hyper-connections.
struct NgramEmbedding {
  /// Of all hashes together.
  std::int64_t entries = 0;
  /// Each picks one row of `width` for a token.
  std::int64_t hashes = 0;
  std::int64_t width = 0;
  /// Taps of a convolution over the result; 0 for none.
  std::int64_t kernel = 0;
  bool operator==(const NgramEmbedding&) const = default;
};

struct Mlp {
  std::int64_t width = 0;
  bool bias = false;
  /// Three matrices, as in SwiGLU; otherwise two.
  bool gated = true;
  bool operator==(const Mlp&) const = default;
};

/// The experts form `count` groups, each meant for one node, and a token's experts lie in `chosen` of them.
struct ExpertGroups {
  std::int64_t count = 1;
  std::int64_t chosen = 1;
  bool operator==(const ExpertGroups&) const = default;
};

struct Moe {
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  std::int64_t width = 0;
  /// All shared experts side by side; 0 for none.
  std::int64_t shared_width = 0;
  /// Three matrices to an expert; otherwise two.
  bool gated = true;
  /// On the router and the routed experts.
  bool bias = false;
  bool shared_bias = false;
  /// A learned gate scales the shared experts' output.
  bool shared_gate = false;
  /// The routed experts work in a space of this width, between two projections; 0 for the hidden size.
  std::int64_t latent = 0;
  /// The router, the routed experts and the shared ones have norms of their own, and each expert a learned scale.
  bool branch_norms = false;
  ExpertGroups groups;
  /// On the sum of the routed experts, before it leaves the latent space.
  bool latent_norm = false;
  bool operator==(const Moe&) const = default;
};

/// A branch that normalises the residual stream, works on it and adds the result back.
using Block = std::variant<Attention, LatentAttention, Mlp, Moe, CompressedAttention, DeltaNet, Mamba, LayerInput,
                           NgramEmbedding>;
using Layer = std::vector<Block>;

/// The shape of a decoder-only language model: all that decides its size and its cost.
struct Model {
  std::string name;
  /// The `model_type` of its config.
  std::string family;
  std::int64_t hidden = 0;
  std::int64_t vocabulary = 0;
  bool tied_embeddings = false;
  /// The longest sequence that the config provides for; 0 if it does not say.
  std::int64_t context = 0;
  std::vector<Layer> layers;
  /// The layer of each multi-token-prediction module.
  std::vector<Layer> mtp_layers;
  /// Parts of the config that no figure counts, in words.
  std::vector<std::string> left_out;
  /// The norms on the residual stream have a bias, as LayerNorm does.
  bool norm_bias = false;
  /// Rows in the table of learned positions; 0 for none.
  std::int64_t positions = 0;
  bool embedding_norm = false;
  bool embedding_dropout = false;
  /// On the output of every block.
  bool residual_dropout = false;
  /// Whether blocks normalise their input, and their output.
  bool norm_before = true;
  bool norm_after = false;
  /// Residual streams that hyper-connections mix around every block; 0 for one plain stream.
  std::int64_t streams = 0;
  /// A bias for each expert steers the routers towards even loads, as in DeepSeek-V3. Otherwise only a loss does.
  bool balanced_by_bias = false;
  /// If above 0, gates from a projection of this rank mix the streams channel by channel, as in Qwen4. Their norm
  /// takes the place of the blocks' and of the final one.
  std::int64_t stream_gate_rank = 0;
  /// The sum of the streams after the last layer has weights of its own.
  bool weighs_last_streams = true;
  /// If above 0, the outputs of every so many layers are summed apart, and each block reads a softmax over those sums:
  /// Kimi's attention residuals.
  std::int64_t layers_per_residual = 0;

  int layer_count() const { return static_cast<int>(layers.size()); }
  /// Values per token that pass from one layer to the next.
  std::int64_t residual_width() const { return streams > 0 ? streams * hidden : hidden; }
  /// The finished sums of attention residuals that a layer reads, the embedding included, on average over the layers.
  std::int64_t earlier_residuals() const {
    return layers_per_residual > 0 ? (layer_count() - 1) / layers_per_residual / 2 + 1 : 0;
  }
  /// Values per token that pass from one pipeline stage to the next.
  std::int64_t message_width() const { return residual_width() + earlier_residuals() * hidden; }
  /// The first block of a type, or null.
  template <typename Kind>
  const Kind* find() const {
    for (const Layer& layer : layers) {
      for (const Block& block : layer) {
        if (const Kind* found = std::get_if<Kind>(&block)) return found;
      }
    }
    return nullptr;
  }
  /// Routed experts in a sparse layer; 0 for a dense model.
  int experts() const { return find<Moe>() == nullptr ? 0 : static_cast<int>(find<Moe>()->experts); }
};

}  // namespace caravan::model
