#pragma once

#include "bench/commands.h"
#include "probe/request.h"

// The commands that measure. Rank 0 prints the answer.
namespace caravan::bench {
ExitCode run_alltoall(const AllToAllRequest& request);
ExitCode run_dispatch(const DispatchRequest& request);
}  // namespace caravan::bench

namespace caravan::probe {
ExitCode run_probe(const Request& request);
}  // namespace caravan::probe
