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

struct Matmul {
  std::int64_t in = 0;
  std::int64_t out = 0;
  bool bias = false;
  /// An earlier operation has saved the same input.
  bool shares_input = false;
  /// The weight is the embedding table.
  bool tied = false;
};

/// Scores, softmax and weighted values: attention without its projections.
struct Attend {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t key_dim = 0;
  std::int64_t value_dim = 0;
  std::int64_t window = 0;
  /// Values per token that inference caches.
  std::int64_t cached = 0;
};

/// Work that is bound by memory bandwidth.
struct Stream {
  enum class Kind { Norm, Rotary, Activation, Residual, Route, Permute };
  Kind kind{};
  std::int64_t read = 0;
  std::int64_t written = 0;
  /// Kept for the backward pass.
  std::int64_t saved = 0;
  std::int64_t parameters = 0;
};

/// Rows travel to the rank of their expert, or back.
struct Exchange {
  std::int64_t width = 0;
};

struct Lookup {
  std::int64_t entries = 0;
  std::int64_t width = 0;
};

struct CrossEntropy {
  std::int64_t vocabulary = 0;
};

struct Operation {
  std::string_view name;
  std::variant<Matmul, Attend, Stream, Exchange, Lookup, CrossEntropy> work;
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

/// Of one copy: a routed operation has this many for each expert. A tied weight counts here too.
std::int64_t parameters(const Operation& operation);

/// Whether attention is charged for the scores that its causal mask hides.
enum class Masking { Causal, Unmasked };

/// How many keys a query meets, on average over a sequence.
double keys_per_query(const Attend& attend, std::int64_t seq, Masking masking);

/// Of the forward pass, for one token. Only matrix products count, two FLOPs to a multiply-add.
Flops forward_flops(const Operation& operation, std::int64_t seq, Masking masking);

}  // namespace caravan::model
