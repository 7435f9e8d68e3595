#pragma once

#include <optional>

#include "launch/launch.h"
#include "model/numerics.h"

namespace caravan::launch {

/// A model as a trainer that builds its own layers sees it: one kind of attention, at most one MLP and one kind of
/// experts, and its numerics.
struct Architecture {
  /// One of these two. The window is that of the layers in `windowed`.
  std::optional<model::Attention> attention;
  std::optional<model::LatentAttention> latent;
  /// In the place of attention, in the layers in `linear`.
  std::optional<model::DeltaNet> delta_net;
  std::optional<model::Mlp> mlp;
  std::optional<model::Moe> moe;
  /// For each layer, 1 or 0.
  std::vector<int> sparse;
  std::vector<int> windowed;
  std::vector<int> linear;
  std::vector<int> unrotated;
  model::Numerics numerics;
  /// Such a trainer starts from a seed.
  model::Balancing balancing;
};

enum class Attentions {
  Common,
  /// Also gated, linear and sparse attention, layers without positions, and chunks that hold the whole sequence.
  WithVariants
};

/// Refuses a model that is more than that. Adds a note for each key of the config that it does not follow.
Architecture read_architecture(const Export& planned, std::vector<std::string>& notes,
                               Attentions known = Attentions::Common);

}  // namespace caravan::launch
