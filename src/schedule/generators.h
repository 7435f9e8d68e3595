#pragma once

#include "layout/layout.h"
#include "schedule/schedule.h"

namespace caravan::schedule {

/// Every forward pass, then every backward pass.
Schedule gpipe(int ranks, int micro_batches);

/// Megatron-LM's (arXiv 2104.04473), with `chunks` virtual stages on each rank, for any number of micro-batches.
/// `paired` runs each steady forward pass together with a backward pass, which takes one more to warm up.
Schedule interleaved(int ranks, int chunks, int micro_batches, bool paired = false);

/// One chunk to a rank. Each warms up with as many forward passes as there are stages after it, then alternates.
Schedule one_forward_one_backward(int ranks, int micro_batches);

/// 1F1B with weight gradients put off, in the same peak memory (arXiv 2401.10241).
Schedule zero_bubble_h1(int ranks, int micro_batches);

/// Two chunks to a rank, in a V; no bubble if the three passes take equally long (arXiv 2401.10241).
Schedule zero_bubble_v(int ranks, int micro_batches);

/// The same V, with each forward pass paired with another micro-batch's backward pass (DeepSeek's DualPipe, folded).
/// It needs two micro-batches for each rank.
Schedule dual_pipe_v(int ranks, int micro_batches);

/// The pipeline rank of each chunk.
std::vector<int> place_chunks(const layout::Layout& layout);

/// Whether the layout has an all-to-all to hide, and a schedule whose passes can be paired without stalling it.
bool can_pair(const layout::Layout& layout, int micro_batches);

/// The schedule that a layout asks for. `paired` only where `can_pair` allows it.
Schedule generate(const layout::Layout& layout, int micro_batches, bool paired = false);

// How many micro-batches' activations a schedule holds, in closed form. Replaying it gives the exact figure; these
// serve a search that has no time to.

/// A rank's peak, in units of all its chunks together, if those are equal.
double peak_held(const layout::Layout& layout, int micro_batches, int rank);

/// There is a moment at which each of a rank's chunks holds at least this many.
int surely_held(const layout::Layout& layout, int micro_batches, int chunk);

}  // namespace caravan::schedule
