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

struct LatentDefaults {
  std::int64_t heads;
  /// 0: the queries are projected directly.
  std::int64_t q_rank;
  std::int64_t plain_dim;
  std::int64_t value_dim;
  std::int64_t kv_rank = 512;
  std::int64_t rotary_dim = 64;
  bool rotary = true;
};

LatentAttention latent_attention(const Field& config, const LatentDefaults& defaults);

/// GQA with a norm on each head's queries and keys, and with all four biases or none by `attention_bias`.
Attention normed_attention(const Field& config, const Defaults& defaults);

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

/// Adds `count` shared experts as wide as the routed ones, and the groups of `n_group` and `topk_group`.
Moe with_shared_experts(Moe moe, const Field& config, std::int64_t count);

/// The text of `field`, which must be one of `allowed`.
std::string one_of(const Field& field, const std::vector<std::string>& allowed);

/// For each layer, whether a list such as `layer_types` says `yes` rather than `no`. Without the list, `rule` decides.
std::vector<bool> layers_marked(const Field& list, const Model& model, const std::string& yes, const std::string& no,
                                const std::function<bool(int)>& rule);

/// For each layer, whether `layer_types` says attention with an indexer, under any of its names, rather than `other`.
/// Unless it is `other`, `full_attention` is one of those names.
std::vector<bool> indexed_layers(const Field& config, const Model& model, const std::string& other,
                                 const std::function<bool(int)>& rule);

/// For each layer, whether a list of numbers has one other than 0. The list may be longer; without it, `rule` decides.
std::vector<bool> layers_flagged(const Field& list, const Model& model, const std::function<bool(int)>& rule);

/// Despite its name, `no_rope_layers` holds 1 for the layers that do rotate.
std::vector<bool> rotary_layers(const Field& config, int layers);

/// Ends each layer with `moe` where `mlp_layer_types`, or else `sparse`, says so, and otherwise with `mlp`.
void add_mlp_or_experts(Model& model, const Field& config, const Mlp& mlp, const Moe& moe,
                        const std::function<bool(int)>& sparse);

/// Names a key under `left_out` if it asks for another model than the one that transformers builds.
void note_ignored(Model& model, std::string_view key, bool differs);

/// For a family without defaults, which transformers lacks.
void require_keys(const Field& config, std::initializer_list<std::string_view> keys);

/// Starts every layer with `attention`, whose window applies only where `layer_types`, or else `slides`, says so.
void add_attention(Model& model, const Field& config, const Attention& attention,
                   const std::function<bool(int)>& slides);

void add_to_every_layer(Model& model, const Block& block);

/// The number of multi-token-prediction modules; none unless the config names them.
std::int64_t mtp_layer_count(const Field& config);

}  // namespace caravan::model::families
