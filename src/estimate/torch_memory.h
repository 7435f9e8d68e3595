#pragma once

#include "estimate/cost.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

// What PyTorch's FSDP2 and DDP hold in the course of a step without a pipeline.
namespace caravan::estimate {

inline bool uses_ddp(const Problem& problem, const layout::Layout& layout) {
  return problem.software.framework.design.autocasts && layout.zero == 0;
}

/// FSDP2 has no stage 1. Without ZeRO, it runs with shards of one rank.
inline bool uses_fsdp2(const Problem& problem, const layout::Layout& layout) {
  return problem.software.framework.design.fsdp2 && layout.zero != 1 && !uses_ddp(problem, layout);
}

/// What the caching allocator holds beyond what is in use.
Bytes allocator_slack(const framework::Footprint& footprint, const StageMemory& memory);

/// The fullest of the moments at which the peak can lie. `whole` has the state, and what the forward pass saves.
/// It never shrinks as any part of `rank` grows, which the search's bounds rely on.
StageMemory at_peak_of_step(const Problem& problem, const layout::Layout& layout, const Cost& rank,
                            const StageMemory& whole);

/// `caravan.torch.parallelize` spreads the experts.
inline bool uses_parallelize(const Problem& problem, const layout::Layout& layout) {
  return layout.ep > 1 && problem.software.framework.base == "trl";
}

}  // namespace caravan::estimate
