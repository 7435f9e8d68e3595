#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "base/units.h"
#include "model/model.h"

// The inventory of a model's work. Parameters, FLOPs, saved activations and time all derive from it.
// Sizes count values per row, and a row is one token unless the operation is routed.
namespace caravan::model {

/// How tensor parallelism cuts a matrix. Cutting the output starts a stretch in which each rank has all the tokens
/// and a share of the width; cutting the input ends it.
enum class Split { None, Output, Input };

/// One of Hugging Face's linear layers within a fused GEMM, by the name that LoRA targets.
struct Projection {
  std::string_view name;
  std::int64_t out = 0;
};

struct Matmul {
  std::int64_t in = 0;
  std::int64_t out = 0;
  bool bias = false;
  Split split = Split::None;
  /// Empty for a router and for the logits, which take no adapter and stay out of fp8.
  std::vector<Projection> projections;
  /// An earlier operation has saved the same input.
  bool shares_input = false;
  /// The weight belongs to another operation, as the embedding table does.
  bool tied = false;
};

/// Scores, softmax and weighted values: attention without its projections. Tensor parallelism splits its heads.
struct CoreAttention {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t key_dim = 0;
  /// 0 for an indexer, which only scores.
  std::int64_t value_dim = 0;
  std::int64_t window = 0;
  /// Values per token that inference caches.
  std::int64_t cached = 0;
  bool dropout = false;
  /// A query sees only its own chunk of this many tokens; 0 for no chunks.
  std::int64_t chunk = 0;
  /// If above 0, a query sees one summary for every `stride` tokens, and single tokens only within `window`.
  std::int64_t stride = 0;
  /// An indexer keeps at most this many of the keys, or of the summaries; 0 for all.
  std::int64_t selected = 0;
  /// Values per summary that inference caches.
  std::int64_t cached_per_summary = 0;
  /// An indexer with too few heads to split: tensor parallelism splits its queries instead.
  bool splits_queries = false;
};

/// A recurrence over the sequence, computed in chunks: linear attention or a state-space layer. Tensor parallelism
/// splits its heads.
struct Scan {
  std::int64_t heads = 0;
  /// Multiply-adds for each token in the forward pass.
  std::int64_t multiply_adds = 0;
  std::int64_t read = 0;
  std::int64_t written = 0;
  std::int64_t saved = 0;
};

/// Work that is bound by memory bandwidth.
struct MemoryBound {
  enum class Kind { Norm, Rotary, Activation, Residual, Route, Permute, Dropout, Convolution };
  Kind kind{};
  std::int64_t read = 0;
  std::int64_t written = 0;
  /// Kept for the backward pass.
  std::int64_t saved = 0;
  std::int64_t parameters = 0;
  /// It lies where tensor parallelism splits the width. Its few parameters are replicated all the same.
  bool split = false;
};

/// Routed tokens travel to the rank of their expert, or back.
struct Exchange {
  std::int64_t width = 0;
  ExpertGroups groups;
};

struct Lookup {
  std::int64_t entries = 0;
  std::int64_t width = 0;
  /// Tensor parallelism splits the vocabulary, but not a table of positions.
  bool split = true;
  /// Above 0 for a table of n-grams, of which a token reads so many rows. Such a table is too large to copy, so
  /// training spreads it over the ranks that share the experts.
  std::int64_t hashes = 0;
};

struct CrossEntropy {
  std::int64_t vocabulary = 0;
};

struct Operation {
  std::string_view name;
  std::variant<Matmul, CoreAttention, Scan, MemoryBound, Exchange, Lookup, CrossEntropy> work;
  /// A routed operation exists once per expert, and each token makes `top_k` rows. Otherwise 0 and 1.
  std::int64_t experts = 0;
  std::int64_t top_k = 1;

  bool routed() const { return experts > 0; }
};

using Operations = std::vector<Operation>;

Operations layer_operations(const Model& model, const Layer& layer);
Operations embedding_operations(const Model& model);
/// The final norm, the projection to the vocabulary, and the loss.
Operations head_operations(const Model& model);

/// The multi-token-prediction modules, each with its own pass through the shared head; empty if there are none.
/// They cost time and memory, but count neither in the model's parameters nor in its FLOPs.
Operations mtp_operations(const Model& model);

/// Of one copy: a routed operation has this many for each expert. A tied weight counts here too.
std::int64_t parameters(const Operation& operation);

/// Whether attention is charged for the scores that its causal mask hides.
enum class Masking { Causal, Unmasked };

/// How many keys a query meets, on average over a sequence.
double keys_per_query(const CoreAttention& core, std::int64_t seq, Masking masking);

/// Of the forward pass, for one token. Only GEMMs count, two FLOPs to a multiply-add.
Flops forward_flops(const Operation& operation, std::int64_t seq, Masking masking);

}  // namespace caravan::model
