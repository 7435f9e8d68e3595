#pragma once

#include <map>
#include <vector>

#include "alltoall/autotuner.h"
#include "alltoall/topology.h"
#include "runtime/comm/exchange.h"
#include "runtime/comm/group.h"

namespace caravan::comm {

/// `alltoall::discover_topology` over a group.
alltoall::Topology discover_topology(const Group& group, const cluster::Cluster* cluster = nullptr);

/// That of some ranks, out of the whole job's. With none for the job, all share a node.
alltoall::Topology topology_of(const alltoall::Topology& job, const std::vector<Rank>& members);

/// One group's all-to-all, by whichever algorithm the autotuner finds fastest for the size at hand.
class AllToAll {
 public:
  using Options = alltoall::Autotuner::Options;

  /// `topology` has one entry for each member. It does not communicate.
  AllToAll(Group group, alltoall::Topology topology, Options options);

  const Group& group() const { return group_; }

  /// Returns the algorithm that delivered the blocks. `vendor` is a candidate if it is given, and is needed if any
  /// member may withhold its blocks. Input and output must not overlap.
  alltoall::Algorithm exchange(const Parts& parts, const Vendor& vendor = nullptr);

  /// Whether calls like the last one have their winner.
  bool settled() const { return settled_; }

 private:
  /// A choice that holds for some calls without being checked. It lasts longer each time that it is made again.
  struct Habit {
    alltoall::Algorithm algorithm{};
    int length = 0;
    int left = 0;

    void renew(alltoall::Algorithm choice, int longest);
  };
  /// What the members found when they compared their calls.
  struct Agreement {
    alltoall::SizeClass size;
    bool withheld = false;
  };

  Agreement agree(const Parts& parts) const;
  /// Falls back on the vendor if a member withheld its blocks, and returns what it used.
  alltoall::Algorithm run(alltoall::Algorithm algorithm, const Parts& parts, const Vendor& vendor);

  Group group_;
  alltoall::Topology topology_;
  alltoall::Autotuner tuner_;
  std::map<alltoall::Algorithm, Relay> relays_;
  /// For equal blocks by class; for unequal ones, whose class no member knows by itself, under -1.
  std::map<int, Habit> habits_;
  bool settled_ = false;
};

}  // namespace caravan::comm
