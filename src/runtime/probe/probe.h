#pragma once

#include <string>
#include <vector>

#include "cluster/cluster.h"
#include "runtime/comm/group.h"

namespace caravan::probe {

/// Which host each rank runs on.
class Hosts {
 public:
  explicit Hosts(const comm::Group& world);

  const std::vector<std::string>& names() const { return names_; }
  int ranks_here() const { return ranks_here_; }
  /// 1 unless every host has the same number of consecutive ranks.
  int ranks_per_node() const;

 private:
  std::vector<std::string> names_;
  int ranks_here_;
};

/// The trainer's own kernels on one rank's threads: the GEMM curve, attention and memory bandwidth.
cluster::Accelerator measure_cpu(const comm::Group& world, const Hosts& hosts, int threads);

/// The cost of messages inside a node and between nodes.
std::vector<cluster::Link> measure_links(comm::Transport& transport, int ranks_per_node);

struct Probed {
  cluster::Cluster cluster;
  bool from_cache = false;
};

/// Every rank calls it, and gets the same answer. A result for the same hosts, ranks, threads and program is reused
/// for a week, from $XDG_CACHE_HOME/caravan.
Probed probe(comm::Transport& transport, int threads, bool refresh);

/// Makes `cluster` what later probes reuse. Every rank calls it.
void remember(comm::Transport& transport, int threads, const cluster::Cluster& cluster);

}  // namespace caravan::probe
