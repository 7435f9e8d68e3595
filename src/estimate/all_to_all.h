#pragma once

#include <functional>

#include "alltoall/hop_plan.h"
#include "cluster/collectives.h"

namespace caravan::estimate {

/// Times Caravan's own all-to-all for one group of a job, from the very messages that the runtime sends.
class AllToAllEstimator {
 public:
  AllToAllEstimator(const cluster::Cluster& cluster, int gpus, cluster::GroupShape group);

  const alltoall::Topology& topology() const { return topology_; }

  /// Every member has `block` for every member. The vendor's is timed as the direct plan.
  Seconds all_to_all(alltoall::Algorithm algorithm, Bytes block) const;
  /// The quickest candidate.
  alltoall::Algorithm cheapest(Bytes block) const;

  /// Tokens that are routed uniformly.
  struct Tokens {
    /// Of each member, before any is copied.
    Bytes size;
    int experts = 1;
    int top_k = 1;
    /// Each expert is cut over this many consecutive members, and all of them need its tokens.
    int slices = 1;
  };
  /// One way: a dispatch, or a combine.
  Seconds dispatch(const Tokens& tokens, bool deduplicated) const;

 private:
  /// The bytes that one source has in a message, from the number of destinations that the message serves for it.
  using Load = std::function<Bytes(int destinations)>;
  std::vector<Seconds> hop_times(alltoall::Algorithm algorithm, const Load& load) const;

  cluster::Fabric fabric_;
  cluster::GroupShape group_;
  alltoall::Topology topology_;
};

}  // namespace caravan::estimate
