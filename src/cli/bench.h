#pragma once

#include "alltoall/hop_plan.h"
#include "cli/command.h"

// What both the planner's and the worker's side of `bench alltoall` read.
namespace caravan::cli {

/// Bytes for each peer.
std::vector<std::size_t> read_sizes(const Arguments& arguments);
/// Empty for auto.
std::optional<alltoall::Algorithm> read_algorithm(const Arguments& arguments);

}  // namespace caravan::cli
