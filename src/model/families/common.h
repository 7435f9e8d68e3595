#pragma once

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

/// Whether a dropout probability is above 0.
bool drops(const Field& probability, double fallback = 0);

/// The window of `sliding_window`: 0 if it is null, the fallback if it is left out.
std::int64_t window(const Field& config, std::int64_t fallback);

/// Experts and top-k, checked against each other. No experts is allowed, and means a dense layer.
Moe routed_experts(const Field& experts, std::int64_t default_experts, const Field& top_k, std::int64_t default_top_k);

/// The entries of `layer_types`, one of `allowed` for each layer; none if the key is left out.
std::vector<std::string> layer_types(const Field& field, int layers, const std::vector<std::string>& allowed);

}  // namespace caravan::model::families
