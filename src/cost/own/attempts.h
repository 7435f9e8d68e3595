#pragma once

#include <cstdint>
#include <deque>

#include "cost/own/sacct.h"

namespace caravan::own {

/// One stretch of time for which a job held GPUs. A requeued job has several.
struct Attempt {
  /// A hash of its cluster, its id and its count of GPUs.
  std::uint64_t job = 0;
  double start = 0;
  double end = 0;
  double gpus = 0;
  double AccountedUse::*account = nullptr;
};

/// Adds them to the counts and hours of `usage`. Exports that were joined may list an attempt twice, or in pieces that
/// overlap; it counts once, with the state that it ended in.
void add_attempts(std::deque<Attempt> attempts, AccountedUse& usage);

}  // namespace caravan::own
