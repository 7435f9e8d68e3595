#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/family.h"
#include "runtime/kernels/path.h"
#include "runtime/kernels/simd/rows.h"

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

struct Lora {
  int rank = 0;
  /// An adapter's result is multiplied by alpha / rank.
  double alpha = 0;
  /// Such as "q_proj"; empty for every projection but those of routed experts.
  std::vector<std::string> targets;

  /// `module` is a full name, such as "model.layers.0.self_attn.q_proj".
  bool adapts(std::string_view module) const;
  bool adapts_experts() const;
};

/// The weights of the loss's terms beside the cross-entropy.
struct Objective {
  double z_loss = 0;
  double router_z_loss = 0;
  /// Of the MTP layers' mean cross-entropy.
  double mtp = 0;
  /// Of the divergence from a teacher, which the cross-entropy loses.
  double distillation = 0;
  double temperature = 1;
};

/// What a model is run for.
enum class Purpose { Training, Evaluating, Teaching };

/// A model's numerics and tensor names as the layers use them, with what the run changes in them.
struct ModelArgs {
  float norm_epsilon = 0;
  kernels::Activation activation{};
  Rotary rotary;
  double attention_dropout = 0;
  /// Limits the size of queries, keys and values.
  std::optional<double> clip_qkv;
  model::Router gating;
  double aux_loss = 0;
  /// A bias for each expert takes part in choosing them.
  bool router_bias = false;
  /// An expert takes at most so many times the mean of a sequence's choices. Empty to drop none.
  std::optional<double> capacity_factor;
  model::TensorNames tensors;
  double init_std = 0;
  /// Its embedding starts at zero and takes no gradient from the lookup.
  std::optional<std::int64_t> pad_token;
  /// If set, the model is frozen and adapters are trained.
  std::optional<Lora> lora;
  float norm_offset = 0;
  std::optional<kernels::simd::Clamp> clamp;
  model::Multipliers multipliers;
  Objective objective;
  bool freezes_routers = false;
  Purpose purpose = Purpose::Training;
};

/// Refuses, by name, a family or a setting that the trainer does not implement. Some rotary scalings depend on `seq`.
ModelArgs read_model_args(const model::Config& config, const model::Model& model, int seq);

Rotary rotary_of(const model::Rope& rope, int seq);

}  // namespace caravan::nn
