#pragma once

#include <functional>
#include <vector>

#include "base/fields.h"
#include "model/model.h"

// The keys that most families share.
namespace caravan::model::families {

struct Defaults {
  std::int64_t vocabulary;
  std::int64_t hidden;
  std::int64_t layers;
  std::int64_t heads;
  /// 0: as many as there are heads.
  std::int64_t kv_heads = 0;
  /// 0: the hidden size over the heads.
  std::int64_t head_dim = 0;
  bool tied = false;
};

/// The model with the right number of layers, all still empty.
Model skeleton(const Field& config, const Defaults& defaults);

/// Heads and their size; the caller sets what is particular to the family.
Attention attention_heads(const Field& config, const Defaults& defaults);

std::int64_t width(const Field& field, std::int64_t fallback);
std::int64_t head_count(const Field& field, std::int64_t fallback);
std::int64_t head_size(const Field& field, std::int64_t fallback);

/// Whether a dropout probability is above 0.
bool drops(const Field& probability, double fallback = 0);

/// The window of `sliding_window`: 0 if it is null, the fallback if it is left out.
std::int64_t window(const Field& config, std::int64_t fallback);

Indexer read_indexer(const Field& config, std::int64_t default_heads, std::int64_t default_top_k);

/// A key without a default is required.
struct ExpertDefaults {
  std::optional<std::int64_t> experts;
  std::optional<std::int64_t> top_k;
  std::optional<std::int64_t> width;
};

/// Experts, top-k and width, checked against each other.
Moe routed_experts(const Field& experts, const Field& top_k, const Field& expert_width, const ExpertDefaults& defaults);

/// The same under the common keys, for a family whose every layer is sparse.
Moe experts_only(const Field& config, std::string_view width_key, const ExpertDefaults& defaults);

/// The same for a family with dense layers too, where no experts is allowed and makes all layers dense.
Moe experts_or_none(const Field& config, const ExpertDefaults& defaults);

/// The text of `field`, which must be one of `allowed`.
std::string one_of(const Field& field, const std::vector<std::string>& allowed);

/// For each layer, whether a list such as `layer_types` says `yes` rather than `no`. Without the list, `rule` decides.
std::vector<bool> layers_marked(const Field& list, const Model& model, const std::string& yes, const std::string& no,
                                const std::function<bool(int)>& rule);

/// Starts every layer with `attention`, whose window applies only where `layer_types`, or else `slides`, says so.
void add_attention(Model& model, const Field& config, const Attention& attention,
                   const std::function<bool(int)>& slides);

void add_to_every_layer(Model& model, const Block& block);

/// The number of multi-token-prediction modules; none unless the config names them.
std::int64_t mtp_layer_count(const Field& config);

}  // namespace caravan::model::families
