#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/numerics.h"

namespace caravan::model {

/// transformers' defaults for the keys that all families share, and a reader for those that are a family's own.
struct NumericsReader {
  double norm_epsilon = 1e-6;
  double rope_theta = 1e4;
  /// `max_position_embeddings`
  std::int64_t context = 0;
  /// Set if the family honours `partial_rotary_factor`.
  std::optional<double> rotary_share;
  std::optional<double> aux_loss_coef;
  std::optional<std::int64_t> pad_token;
  void (*own_keys)(const Field& config, const Model& model, Numerics& numerics) = nullptr;
};

/// What checkpoints call the gate, the up and the down projection.
using GatedNames = std::array<std::string_view, 3>;
inline constexpr GatedNames kLlamaGatedNames{"gate_proj", "up_proj", "down_proj"};

/// How checkpoints hold a layer's experts.
enum class ExpertStorage {
  /// Each matrix is a tensor.
  Apart,
  /// In two stacks, `input_linear` and `output_linear`.
  Stacked,
  /// In two stacks of transposed matrices, with the columns of gate and up projection in turn.
  Interleaved
};

/// Where a family's checkpoints depart from Llama's names, and for latent attention from DeepSeek's.
struct TensorNames {
  std::string_view moe_block = "mlp";
  GatedNames expert = kLlamaGatedNames;
  ExpertStorage experts = ExpertStorage::Apart;
  // Within the block.
  std::string_view router = "gate";
  std::string_view router_bias = "gate.e_score_correction_bias";
  std::string_view shared_experts = "shared_experts";
  /// What transformers calls the block and its router once they are loaded.
  std::string_view loaded_block = "mlp";
  std::string_view loaded_router = "gate";
  /// Linear attention has two input projections whose rows go by head of keys, and not four.
  bool delta_rows_by_head = false;
  /// The MTP layers lie under `mtp`, and share what is around them. Otherwise they follow the other layers.
  bool mtp_apart = false;
  /// The `model_type` under which transformers opens it, if not its own.
  std::string_view saved_type;
};

/// All that Caravan knows of one `model_type`. With a shape it can be planned, with numerics also exported to a
/// framework that builds its own layers, and with tensor names also trained.
struct Family {
  std::string_view type;
  Model (*shape)(const Field& config) = nullptr;
  std::optional<NumericsReader> numerics;
  std::optional<TensorNames> tensors;
  /// transformers holds queries, keys and values in one module, so that LoRA cannot name them.
  bool fused_qkv = false;
  /// The text model is under `text_config`, beside encoders for other media.
  bool multimodal = false;
  bool balanced_by_bias = false;
  /// Only the multimodal model has a head, so `tie_word_embeddings` under `text_config` means nothing.
  bool ties_at_top = false;

  bool is_trainable() const { return numerics && tensors; }
};

const Family& family_of(const Model& model);

/// The types that Caravan's trainer takes, in alphabetical order.
std::vector<std::string> trainable_types();

}  // namespace caravan::model
