#pragma once

#include <bitset>

#include "framework/software.h"

namespace caravan::estimate {

/// How much of a layer's forward pass runs again before its backward pass.
enum class RecomputeScope {
  Nothing,
  /// Eager attention's scores; or else norms, activations and the expansion of latent attention.
  CheapParts,
  /// Those, and whole feed-forward blocks.
  FeedForward,
  /// All but attention, the all-to-all and every other GEMM.
  AlternateGemms,
  /// All but attention, the all-to-all and the GEMMs; and the routed experts' first GEMM.
  BetweenGemms,
  Everything
};

/// The modules that are recomputed under `CheapParts` or `FeedForward`; none under any other scope.
class RecomputedModules {
 public:
  RecomputedModules(const framework::Software& software, RecomputeScope scope);

  bool has(framework::Module module) const { return modules_[static_cast<std::size_t>(module)]; }
  /// Those outside the routed experts, which no module names.
  bool has_other_activations() const { return other_activations_; }

 private:
  std::bitset<names(framework::Module{}).size()> modules_;
  bool other_activations_ = false;
};

/// What a layout's `recompute` may mean. The first that fits is used, or else the last.
std::vector<RecomputeScope> recompute_scopes(const framework::Software& software, layout::Recompute recompute);

}  // namespace caravan::estimate
