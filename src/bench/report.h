#pragma once

#include <optional>
#include <string>
#include <vector>

#include "alltoall/hop_plan.h"
#include "base/report/document.h"

namespace caravan::bench {

/// The ranks that took part.
struct World {
  int ranks = 0;
  int nodes = 0;
};
void list_columns(Columns<World>& columns);

/// What nccl-tests counts for the bus bandwidth of an all-to-all: a rank's whole buffer, less the share that stays.
inline Bytes bus_bytes(Bytes buffer, int ranks) { return buffer * (1 - 1.0 / ranks); }

struct AllToAllRow {
  /// For each peer; the mean, if blocks are uneven.
  Bytes block;
  Bytes bus_bytes;
  alltoall::Algorithm algorithm{};
  Seconds time;
  /// Empty where the transport has no all-to-all of its own.
  std::optional<Seconds> vendor_time;
  /// The planner's for `algorithm`, beside a measured time.
  std::optional<Seconds> predicted_time;
};
void list_columns(Columns<AllToAllRow>& columns);

struct AllToAllResult {
  World world;
  /// Otherwise the times are the planner's.
  bool measured = true;
  std::vector<AllToAllRow> sizes;
};
void list_columns(Columns<AllToAllResult>& columns);
void compose(Document& document, const AllToAllResult& result);

/// Its figures are of one dispatch and its combine.
struct DispatchRow {
  std::string name;
  /// With a token counted once for each of its experts.
  Bytes bus_bytes;
  Seconds time;
  /// What all ranks sent to other nodes, and what uniform routing makes likely.
  Bytes inter_node;
  Bytes expected_inter_node;
  std::optional<Seconds> predicted_time;
};
void list_columns(Columns<DispatchRow>& columns);

struct DispatchResult {
  World world;
  /// The last is the one that was asked for.
  std::vector<DispatchRow> runs;
};
void list_columns(Columns<DispatchResult>& columns);
void compose(Document& document, const DispatchResult& result);

}  // namespace caravan::bench
