#pragma once

#include <optional>
#include <string>
#include <vector>

#include "alltoall/hop_plan.h"
#include "base/json_writer.h"

namespace caravan::bench {

struct AllToAllSize {
  /// For each peer; the mean, if blocks are uneven.
  Bytes block;
  alltoall::Algorithm algorithm{};
  Seconds time;
  /// Empty where the transport has no all-to-all of its own.
  std::optional<Seconds> vendor_time;
  /// The planner's price for `algorithm`, beside a measured time.
  std::optional<Seconds> predicted_time;
};

struct AllToAllBench {
  alltoall::Seats seats;
  /// Otherwise the times are the planner's.
  bool measured = true;
  std::vector<AllToAllSize> sizes;
};
Json all_to_all_json(const AllToAllBench& bench);
std::string all_to_all_text(const AllToAllBench& bench);

struct DispatchRun {
  std::string name;
  /// Of one dispatch and its combine.
  Seconds time;
  /// The rows that all ranks sent to other nodes in one such round, and what uniform routing makes likely.
  Bytes between_nodes;
  Bytes expected_between_nodes;
  std::optional<Seconds> predicted_time;
};

struct DispatchBench {
  alltoall::Seats seats;
  /// One rank's tokens, once for each of their experts.
  Bytes routed;
  /// The last is the one that was asked for.
  std::vector<DispatchRun> runs;
};
Json dispatch_json(const DispatchBench& bench);
std::string dispatch_text(const DispatchBench& bench);

}  // namespace caravan::bench
