#include "estimate/recompute.h"

#include <algorithm>

namespace caravan::estimate {

using framework::Module;

RecomputedModules::RecomputedModules(const framework::Software& software, RecomputeScope scope) {
  if (scope != RecomputeScope::CheapParts && scope != RecomputeScope::FeedForward) return;
  const auto add = [&](Module module) { modules_.set(static_cast<std::size_t>(module)); };
  std::ranges::for_each(software.recompute_modules, add);
  if (modules_.any()) return;
  const bool whole = scope == RecomputeScope::FeedForward;
  if (whole) std::ranges::for_each(std::array{Module::Mlp, Module::Moe}, add);
  const framework::Design& design = software.framework.design;
  if (design.selective_feed_forward) return;
  if (software.attention == framework::AttentionKernel::Eager) {
    add(Module::CoreAttention);
    return;
  }
  add(Module::Norms);
  add(Module::LatentExpansion);
  if (!whole) add(Module::ExpertActivation);
  other_activations_ = !design.selective_by_module;
}

std::vector<RecomputeScope> recompute_scopes(const framework::Software& software, layout::Recompute recompute) {
  if (recompute == layout::Recompute::None) return {RecomputeScope::Nothing};
  if (recompute == layout::Recompute::Full) return {RecomputeScope::Everything};
  if (const framework::Design& design = software.framework.design; design.selective_by_operation) {
    const bool saves_all = design.selective_saves_gemms && software.has(&framework::Since::selective_saves_gemms);
    return {saves_all ? RecomputeScope::BetweenGemms : RecomputeScope::AlternateGemms};
  }
  if (!software.recompute_modules.empty()) {
    const RecomputedModules named(software, RecomputeScope::CheapParts);
    return {named.has(Module::Mlp) || named.has(Module::Moe) ? RecomputeScope::FeedForward
                                                             : RecomputeScope::CheapParts};
  }
  if (software.selective == framework::Selective::FeedForward || software.framework.design.selective_feed_forward)
    return {RecomputeScope::FeedForward};
  // Experts that are recomputed cannot overlap.
  if (software.selective == framework::Selective::CheapParts || software.ep_overlap == true ||
      software.attention == framework::AttentionKernel::Eager)
    return {RecomputeScope::CheapParts};
  return {RecomputeScope::CheapParts, RecomputeScope::FeedForward};
}

}  // namespace caravan::estimate
