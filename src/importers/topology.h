#pragma once

#include <string>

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

}  // namespace caravan::importers
