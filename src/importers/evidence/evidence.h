#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cluster/survey.h"
#include "importers/check.h"
#include "importers/device.h"

namespace caravan::importers {

/// One node, as `nvidia-smi topo -m` shows it.
struct NodeTopology {
  std::string source;
  int gpus = 0;
  int nics = 0;
  /// How many GPUs reach each other over NVLink, in the smallest such group; 1 without NVLink.
  int nvlink_group = 1;
  /// Of the GPU that has the fewest.
  int nvlinks = 0;
  /// Each peer has cables of its own.
  bool mesh = false;
};

/// The network, as Slurm's topology.conf describes it.
struct SwitchTopology {
  std::string source;
  /// Blocks, not a tree of switches.
  bool blocks = false;
  int nodes = 0;
  /// Leaf switches, or blocks.
  int groups = 0;
  /// The median.
  int nodes_per_group = 0;
  int levels = 1;
};

/// What other tools' output says of a cluster.
struct Evidence {
  struct File {
    std::string path;
    /// Such as "nccl-tests".
    std::string format;
  };

  /// A job whose ranks ran a collective in several groups at once. Its curve is of one group.
  struct SplitJob {
    int ranks = 0;
    int nodes = 0;
    std::string source;

    bool operator==(const SplitJob&) const = default;
  };

  std::vector<File> files;
  /// As far as the files name them.
  std::set<std::string> hosts;
  std::vector<std::string> warnings;

  std::vector<cluster::CollectiveCurve> collectives;
  std::vector<SplitJob> split_jobs;
  /// Between two ranks. Each is named "latency", of one message at a time, or "bandwidth", of many in flight.
  std::vector<cluster::CollectiveCurve> transfers;
  std::vector<cluster::StorageRates> storage;
  std::vector<NodeTopology> node_topologies;
  std::vector<SwitchTopology> switch_topologies;

  std::vector<Device> devices;
  std::vector<KernelLog> kernel_logs;

  /// What other tools have judged already, and benchmarks that broke off.
  std::vector<Check> verdicts;
  /// Pairs such as "dcgm" and "4.2.3".
  std::vector<std::pair<std::string, std::string>> versions;
};

/// Each file is recognised by its content. One that is empty, unknown or cut off is refused by name and line.
Evidence read_evidence(const std::vector<std::string>& paths);

}  // namespace caravan::importers
