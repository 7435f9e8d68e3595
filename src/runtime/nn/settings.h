#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/config.h"
#include "runtime/kernels/path.h"

namespace caravan::nn {

struct Rotary {
  /// Radians per position, one for each pair of a head's values.
  std::vector<double> frequencies;
  /// Multiplies both cosine and sine.
  double amplitude = 1;
  /// Latent attention turns only a part of each head, so it multiplies its scores by this as well.
  double score_gain = 1;
  /// A pair is two neighbours, rather than one value from each half.
  bool interleaved = false;
};

/// For a config that leaves out `rope_theta` or `max_position_embeddings`.
struct RotaryDefaults {
  double theta = 0;
  double context = 0;
};

/// How a router's logits become choices and weights.
struct Gating {
  /// Each expert is scored on its own, rather than by a softmax over all.
  bool sigmoid = false;
  /// A token's weights sum to 1, before `scale` multiplies them.
  bool normalize = false;
  double scale = 1;
  /// A group's score is the sum of its best two experts'.
  model::ExpertGroups groups;
  /// The family itself has a router bias, so transformers reads the one that is saved.
  bool biased = false;
};

/// What checkpoints call the gate, the up and the down projection.
using GatedNames = std::array<std::string_view, 3>;
inline constexpr GatedNames kUsualGatedNames{"gate_proj", "up_proj", "down_proj"};

struct MoeNames {
  std::string_view block = "mlp";
  GatedNames expert = kUsualGatedNames;
};

struct Lora {
  int rank = 0;
  /// An adapter's result is multiplied by alpha / rank.
  double alpha = 0;
  /// Such as "q_proj"; empty for every projection. Routers and routed experts take no adapter.
  std::vector<std::string> targets;

  /// `module` is a full name, such as "model.layers.0.self_attn.q_proj".
  bool adapts(std::string_view module) const;
};

/// What a config says beyond the model's shape: all that changes the numbers without changing the cost.
struct Settings {
  float norm_epsilon = 0;
  kernels::Activation activation{};
  Rotary rotary;
  double attention_dropout = 0;
  /// Limits the size of queries, keys and values.
  std::optional<double> clip_qkv;
  Gating gating;
  double aux_loss = 0;
  /// A bias for each expert takes part in choosing them.
  bool router_bias = false;
  /// An expert takes at most so many times the mean of a sequence's choices. Empty to drop none.
  std::optional<double> capacity_factor;
  MoeNames moe_names;
  double init_std = 0;
  /// Its embedding starts at zero and takes no gradient from the lookup.
  std::optional<std::int64_t> pad_token;
  /// If set, the model is frozen and adapters are trained.
  std::optional<Lora> lora;
};

/// Refuses, by name, a family or a setting that the trainer does not implement. Some rotary scalings depend on `seq`.
Settings read_settings(const model::Config& config, const model::Model& model, int seq);

/// From `rope_parameters` as transformers 5 writes it, or `rope_theta` and `rope_scaling` as 4 does.
Rotary read_rotary(const Field& config, std::int64_t head_dim, int seq, RotaryDefaults usual);

}  // namespace caravan::nn
