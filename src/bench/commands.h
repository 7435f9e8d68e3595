#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/report/output.h"
#include "bench/report.h"
#include "cluster/cluster.h"
#include "run/ranks_request.h"

// `caravan bench`, but for the measurements, which are in runtime/bench/.
namespace caravan::bench {

/// What every benchmark takes.
struct Request : run::RanksRequest {
  std::optional<std::string> cluster;
  Output output;
};
/// Nothing if none is named. It must have room for the ranks.
std::optional<cluster::Cluster> load_cluster(const Request& request, int ranks);

/// An algorithm, or auto.
struct AlgorithmChoice {
  static constexpr std::string_view kTypeName = "AlgorithmChoice";
  static AlgorithmChoice parse(std::string_view text, std::string_view what);
  std::string text() const;

  std::optional<alltoall::Algorithm> fixed;
};

struct AllToAllRequest : Request {
  /// For each peer.
  std::vector<Bytes> sizes{Bytes(64),       Bytes(256),      Bytes(1 << 10),  Bytes(4 << 10),
                           Bytes(16 << 10), Bytes(32 << 10), Bytes(64 << 10), Bytes(128 << 10)};
  bool uneven = false;
  AlgorithmChoice algorithm;
  int repeats = 15;
  bool predict = false;
};
void list_settings(Settings& settings, AllToAllRequest& request);
void check_sizes(const AllToAllRequest& request, int ranks);

/// For `--predict`.
AllToAllResult predict_alltoall(const AllToAllRequest& request);

enum class DispatchKind { Flat, Dedup };
constexpr auto names(DispatchKind /*tag*/) { return std::to_array<std::string_view>({"flat", "dedup"}); }

struct DispatchRequest : Request {
  int experts = 256;
  std::optional<int> top_k;
  int hidden = 1024;
  int tokens = 512;
  std::optional<DispatchKind> dispatch;
  int repeats = 5;
};
void list_settings(Settings& settings, DispatchRequest& request);
/// It refuses more than there are experts.
int choose_top_k(const DispatchRequest& request);

}  // namespace caravan::bench
