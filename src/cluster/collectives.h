#pragma once

#include "base/units.h"
#include "cluster/cluster.h"

namespace caravan::cluster {

/// Groups of `size` GPUs, `stride` apart, that tile the job and all communicate at once.
struct GroupShape {
  int size = 1;
  int stride = 1;
};

/// What an all-to-all of routed tokens can save, and what it loses.
struct Routes {
  /// Each row stands this many times, for random members. Copies for one GPU, or for one other node, travel as one.
  int copies = 1;
  /// The members form `groups` equal parts, and the router keeps a row's copies in `chosen_groups` of them.
  int groups = 1;
  int chosen_groups = 1;
  /// The shares of a collective's rate that the dispatcher reaches, within a node or rack and across the network.
  double direct_efficiency = 1;
  double network_efficiency = 1;
};

/// Estimates communication in a job that holds the first `gpus` GPUs of a cluster.
class Fabric {
 public:
  Fabric(const Cluster& cluster, int gpus) : cluster_(&cluster), gpus_(gpus) {}

  /// Also a reduce-scatter. `whole` is the size of the gathered buffer.
  Seconds all_gather(GroupShape group, Bytes whole) const;
  Seconds all_reduce(GroupShape group, Bytes whole) const;
  /// Each member deals `sent` evenly over the group, itself included.
  Seconds all_to_all(GroupShape group, Bytes sent, const Routes& routes = {}) const;
  /// GPU `from` sends to GPU `to`, while its neighbours do the like.
  Seconds send(int from, int to, Bytes message) const;

  /// The levels whose bandwidth a message between two different GPUs uses, from the inside out.
  std::vector<const Link*> route(int from, int to) const;

  /// The share of a group's communication that computing could hide.
  double hideable(GroupShape group) const {
    const Link* const link = outermost(group);
    return link == nullptr ? 1 : 1 - link->busy;
  }

  /// The outermost level that some group crosses; null for a group of one.
  const Link* outermost(GroupShape group) const;

 private:
  struct Path;
  /// Of a collective that moves `moved` into each member.
  Path path_of(GroupShape group, Bytes moved) const;
  int span_of(const Link& link) const;
  /// How many members one unit of a level joins, in the group that is placed worst.
  int members_within(GroupShape group, const Link& link) const;
  /// Calls `visit(link, members joined below it, members joined by it)` for each level that carries traffic.
  template <typename Visit>
  void for_each_level(GroupShape group, Visit visit) const;

  const Cluster* cluster_;
  int gpus_;
};

}  // namespace caravan::cluster
