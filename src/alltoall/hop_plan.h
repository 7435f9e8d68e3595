#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "alltoall/topology.h"

namespace caravan::alltoall {

enum class Algorithm {
  /// The communication library's own all-to-all. Its plan is that of `Direct`.
  Vendor,
  /// Every block goes straight to its destination, all at once.
  Direct,
  /// The same, but to one peer at a time, so that no receiver is swamped.
  Pairwise,
  /// Along the sender's rail to the destination's node, then inside that node. Local blocks travel beside the first
  /// hop. This is Piper's HALO.
  TwoLevel,
  /// Along the rail to the destination's switch group, then to its node, then inside the node.
  ThreeLevel,
  /// Gathered inside the node, one message for each pair of nodes, and handed out again.
  NodePairs
};
constexpr auto names(Algorithm /*tag*/) {
  return std::to_array<std::string_view>({"vendor", "direct", "pairwise", "two-level", "three-level", "node-pairs"});
}

inline constexpr int kMaxHops = 3;
int hops_of(Algorithm algorithm);

/// The most of one block that travels at a time, where blocks take several hops.
std::size_t chunk_size(int members);

/// The way that each block of an all-to-all takes through a group. The planner prices it, and the runtime follows it.
///
/// Where a block goes next depends only on who holds it and whom it is for. Blocks for one other node stay together
/// until the last hop.
class HopPlan {
 public:
  /// `topology` has one entry for each member. If all nodes are in one group, `ThreeLevel` forms groups of its own.
  HopPlan(Algorithm algorithm, const Topology& topology);

  Algorithm algorithm() const { return algorithm_; }
  int members() const { return static_cast<int>(members_.size()); }
  int hops() const { return hops_of(algorithm_); }
  /// Who holds a block after `hop`. That may be `holder` again; after the last hop it is `destination`.
  int next(int hop, int holder, int destination) const;

  /// Nodes are numbered from 0 in the order of their first members.
  int nodes() const { return static_cast<int>(nodes_.size()); }
  int node_of(int member) const { return members_[member].node; }
  const std::vector<int>& members_of(int node) const { return nodes_[node].members; }

 private:
  struct Member {
    int node = 0;
    int rail = 0;
    /// Among the node's members, and among those of them on the same rail.
    int place = 0;
    int place_on_rail = 0;
  };
  struct Node {
    /// By rail.
    std::vector<int> members;
    int group = 0;
    int place_in_group = 0;
  };

  void form_groups(const Topology& topology);
  /// The member of `node` that stands where `member` stands in its own.
  int counterpart(int member, int node) const;
  /// The member of node `from` that sends for all of them to node `to`.
  int gateway(int from, int to) const;

  Algorithm algorithm_;
  std::vector<Member> members_;
  std::vector<Node> nodes_;
  std::vector<std::vector<int>> groups_;
};

/// The plans that differ on this topology and could win with blocks of this size, `Direct` first and without `Vendor`.
std::vector<Algorithm> candidates(const Topology& topology, Bytes block);

/// What one member sends and receives in a hop plan.
struct SendRecvPlan {
  /// What one member has for another.
  struct Block {
    int source = 0;
    int destination = 0;
  };
  struct Message {
    int peer = 0;
    /// Indices into `blocks`. Both ends list them in the same order, in which those of one source stand together.
    std::vector<int> blocks;
  };
  /// Each member starts with its neighbour, so that none is everyone's first target. It has no message for itself.
  struct Hop {
    std::vector<Message> sends;
    std::vector<Message> receives;
  };

  /// All that start here, end here or pass through. None comes twice.
  std::vector<Block> blocks;
  std::vector<Hop> hops;
};

SendRecvPlan send_recv_plan_of(const HopPlan& plan, int member);

}  // namespace caravan::alltoall
