#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"

// What a config says beyond the model's shape: all that changes the numbers without changing the cost. The trainer and
// the exports read it; the planner never does.
namespace caravan::model {

enum class RopeScaling { None, Linear, Dynamic, Yarn, Llama3, LongRope };
constexpr auto names(RopeScaling /*tag*/) {
  return std::to_array<std::string_view>({"default", "linear", "dynamic", "yarn", "llama3", "longrope"});
}

struct Rope {
  double theta = 0;
  /// The share of each head that rotates, and the number of values that this makes.
  double share = 1;
  std::int64_t width = 0;
  /// A pair is two neighbours, rather than one value from each half.
  bool interleaved = false;

  RopeScaling scaling = RopeScaling::None;
  double factor = 1;
  /// The context after scaling, and before it.
  std::int64_t context = 0;
  std::int64_t original_context = 0;
  /// Multiplies cosine and sine, in place of what YaRN or LongRoPE would work out.
  std::optional<double> attention_factor;

  // Llama 3's.
  double low_frequency = 1;
  double high_frequency = 4;
  // YaRN's. Cosine and sine are multiplied by the gain of `mscale` over that of `mscale_all_dim`.
  double beta_fast = 32;
  double beta_slow = 1;
  double mscale = 1;
  double mscale_all_dim = 0;
  bool truncate = true;
  // LongRoPE's, one for each pair: within the original context, and past it.
  std::vector<double> short_factors;
  std::vector<double> long_factors;
};

/// How a router's logits become choices and weights.
struct Router {
  /// Each expert is scored on its own, rather than by a softmax over all.
  bool sigmoid = false;
  /// A token's weights sum to 1, before `scale` multiplies them.
  bool normalize = false;
  double scale = 1;
  ExpertGroups groups;
  /// A bias for each expert takes part in choosing them, so transformers reads the one that is saved.
  bool biased = false;
  /// `router_aux_loss_coef`, which transformers applies, and `aux_loss_alpha`, which records DeepSeek's pretraining.
  std::optional<double> aux_loss_coef;
  std::optional<double> aux_loss_alpha;
  /// A group's score is that of its best expert, and not the sum of its best two.
  bool groups_by_best = false;
};

/// Granite's constant factors.
struct Multipliers {
  double embedding = 1;
  /// Of the scores, beside the usual one over the root of a head's size.
  double attention = 1;
  /// Of each block's output.
  double residual = 1;
  double logits = 1;
  bool operator==(const Multipliers&) const = default;
};

/// A key that asks for something that `Numerics` cannot describe. The trainer refuses it, and an export warns of it.
struct Unsupported {
  Field key;
  /// Follows "but".
  std::string rule;
};

struct Numerics {
  double norm_epsilon = 0;
  /// As transformers spells it.
  std::string activation;
  /// Set for gpt-oss's SwiGLU, which clamps both halves to this, adds 1 to one, and takes quick GELU of the other.
  std::optional<double> swiglu_limit;
  /// Limits the size of queries, keys and values.
  std::optional<double> clip_qkv;
  double attention_dropout = 0;
  double residual_dropout = 0;
  Rope rope;
  Router router;
  std::vector<Unsupported> unsupported;
  /// Of that quick GELU.
  double swiglu_alpha = 1.702;
  /// Norms multiply by this plus their weight.
  double norm_offset = 0;
  Multipliers multipliers;

  void unsupported_if(bool asked, const Field& key, std::string rule = "Caravan does not implement it");
};

/// Nothing for a family of which only the shape is known. The model must have been read from `config`.
std::optional<Numerics> read_numerics(const Config& config, const Model& model);

enum class Start { Seed, Pretrained };

/// What keeps the experts' loads even.
struct Balancing {
  /// The weight of the auxiliary loss.
  double aux_loss = 0;
  /// The step of the routers' biases.
  double bias_rate = 0;
};

/// The same for the trainer and for every export. `bias_rate` is the user's, if there is one.
Balancing default_balancing(const Router& router, Start start, std::optional<double> bias_rate = {});

}  // namespace caravan::model
