#pragma once

#include <optional>

#include "launch/subject.h"

namespace caravan::launch {

enum class RopeScaling { None, Linear, Llama3, Yarn };
constexpr auto names(RopeScaling /*tag*/) {
  return std::to_array<std::string_view>({"default", "linear", "llama3", "yarn"});
}

struct Rope {
  double theta = 0;
  /// The share of each head that rotates.
  double share = 1;
  RopeScaling scaling = RopeScaling::None;
  double factor = 1;
  std::int64_t original_context = 0;
  double low_frequency = 1;
  double high_frequency = 4;
  double beta_fast = 32;
  double beta_slow = 1;
  double mscale = 1;
  double mscale_all_dim = 0;
  bool truncate = true;
};

struct Router {
  /// With a bias that balances the loads; otherwise softmax.
  bool sigmoid = false;
  /// The chosen experts' weights sum to one.
  bool normalized = false;
  double scale = 1;
  double aux_loss = 0;
};

/// A model as a trainer that builds its own layers sees it: one kind of attention, at most one MLP and one kind of
/// experts, and the constants that the planner has no use for.
struct Architecture {
  /// One of these two. The window is that of the layers in `windowed`.
  std::optional<model::Attention> attention;
  std::optional<model::LatentAttention> latent;
  std::optional<model::Mlp> mlp;
  std::optional<model::Moe> moe;
  /// For each layer, 1 or 0.
  std::vector<int> sparse;
  std::vector<int> windowed;
  double norm_epsilon = 0;
  Rope rope;
  Router router;
};

/// Refuses a model that is more than that.
Architecture read_architecture(const Subject& subject);

}  // namespace caravan::launch
