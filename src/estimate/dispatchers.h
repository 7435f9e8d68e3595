#pragma once

#include <optional>

#include "estimate/problem.h"

// Where the kernels of DeepEP and HybridEP run. Of the layout, only the degrees are used.
namespace caravan::estimate {

/// Why `dispatch` cannot serve the experts of this layout, which spreads them. Other dispatchers run anywhere.
std::optional<Refusal> dispatcher_refusal(const Problem& problem, const layout::Layout& layout,
                                          framework::Dispatch dispatch);

/// How many consecutive ranks of a group that trades tokens are always joined by NVLink.
int expert_ranks_on_nvlink(const Problem& problem, const layout::Layout& layout);

/// What the layout's dispatcher holds on each GPU, outside the allocator.
Bytes dispatcher_buffers(const Problem& problem, const layout::Layout& layout);

}  // namespace caravan::estimate
