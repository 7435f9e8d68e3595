#pragma once

#include <functional>
#include <string>
#include <vector>

#include "alltoall/topology.h"
#include "base/environment.h"

namespace caravan::alltoall {

/// Takes this member's text, and returns every member's in member order.
using AllGather = std::function<std::vector<std::string>(const std::string&)>;

/// What one member of a group knows of itself.
struct Process {
  /// In the group.
  int member = 0;
  /// In the whole job.
  int rank = 0;
  int world_size = 1;
  std::string host;
  std::function<std::string(const char*)> variable = environment;
};

/// Every member's node, switch and rail, the same on all of them. The first source that knows counts:
///
///     node    CARAVAN_NODE; `cluster`, which cuts a job of one host into nodes; the host's name
///     switch  CARAVAN_SWITCH; Slurm's leaf switch; `cluster`, by the node's number
///     rail    CARAVAN_NIC; `cluster`, by the local rank; the NIC nearest the rank's cores
///
/// It throws on all members if their clusters differ.
Topology discover_topology(const Process& self, const cluster::Cluster* cluster, const AllGather& all_gather);

/// If `work` fails on any member, it fails on all. Otherwise the others would wait for one that has given up.
void fail_together(const AllGather& all_gather, const std::function<void()>& work);

}  // namespace caravan::alltoall
