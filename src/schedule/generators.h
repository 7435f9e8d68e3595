#pragma once

#include "layout/layout.h"
#include "schedule/schedule.h"

namespace caravan::schedule {

/// Every forward pass, then every backward pass.
Schedule gpipe(int ranks, int micro_batches);

/// Megatron-LM's (arXiv 2104.04473), with `chunks` stages on each rank, for any number of micro-batches.
Schedule interleaved(int ranks, int chunks, int micro_batches);

/// One stage to a rank. Each warms up with as many forward passes as there are stages after it, then alternates.
Schedule one_forward_one_backward(int ranks, int micro_batches);

/// The pipeline rank of each chunk.
std::vector<int> place_chunks(const layout::Layout& layout);

/// The schedule that a layout asks for.
Schedule generate(const layout::Layout& layout, int micro_batches);

}  // namespace caravan::schedule
