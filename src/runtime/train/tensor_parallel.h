#pragma once

#include <memory>

#include "runtime/nn/layers.h"
#include "runtime/train/process_group.h"

namespace caravan::train {

using Exchange = std::function<at::Tensor(const at::Tensor& rows)>;
/// Each of the two is the other's transpose.
nn::Segment exchanging(const Exchange& forward, const Exchange& backward, schedule::Phase phase);
/// Sums the flow's sums in place.
nn::Segment summing(const std::shared_ptr<ProcessGroup>& process_group, schedule::Phase phase);

/// Sets `gather`, `scatter` and `sum`, unless the group is one rank.
void add_tensor_exchanges(const std::shared_ptr<ProcessGroup>& process_group, nn::Exchanges& exchanges);

/// Puts a piece together from the slices of a group's members, who all call it. Member 0 gets the whole, on the host.
at::Tensor assemble(ProcessGroup& process_group, const nn::Piece& piece, const at::Tensor& values);

}  // namespace caravan::train
