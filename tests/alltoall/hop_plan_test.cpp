#include <map>

#include "alltoall/dispatch.h"
#include "alltoall/hop_plan.h"
#include "base/names.h"
#include "cluster/cluster_file.h"
#include "support.h"
#include "topologies.h"

namespace caravan::alltoall {
namespace {

TEST(SendRecvPlan, BothEndsOfEveryMessageListTheSameBlocks) {
  using Blocks = std::vector<std::pair<int, int>>;
  for (int seed = 0; seed < 48; ++seed) {
    for (const Algorithm algorithm : all_values<Algorithm>()) {
      const HopPlan plan(algorithm, random_topology(1 + seed % 24, seed));
      std::map<std::array<int, 3>, Blocks> sent;
      std::map<std::array<int, 3>, Blocks> received;
      for (int member = 0; member < plan.members(); ++member) {
        const SendRecvPlan way = send_recv_plan_of(plan, member);
        const auto named = [&](const SendRecvPlan::Message& message) {
          Blocks blocks;
          for (const int i : message.blocks) blocks.emplace_back(way.blocks[i].source, way.blocks[i].destination);
          return blocks;
        };
        for (int hop = 0; hop < plan.hops(); ++hop) {
          for (const auto& message : way.hops[hop].sends) sent[{hop, member, message.peer}] = named(message);
          for (const auto& message : way.hops[hop].receives) received[{hop, message.peer, member}] = named(message);
        }
        EXPECT_EQ(std::ranges::count(way.blocks, member, &SendRecvPlan::Block::destination), plan.members());
      }
      EXPECT_EQ(sent, received) << name_of(algorithm) << ", seed " << seed;
    }
  }
}

/// Calls `visit(from, to)` for each message that leaves a node, and returns how many there are.
int network_messages(Algorithm algorithm, const Topology& topology,
                     const std::function<void(RankLocation, RankLocation)>& visit = nullptr) {
  const HopPlan plan(algorithm, topology);
  int count = 0;
  for (int member = 0; member < plan.members(); ++member) {
    for (const SendRecvPlan::Hop& hop : send_recv_plan_of(plan, member).hops) {
      for (const SendRecvPlan::Message& message : hop.sends) {
        if (topology[message.peer].node == topology[member].node) continue;
        ++count;
        if (visit) visit(topology[member], topology[message.peer]);
      }
    }
  }
  return count;
}

TEST(HopPlan, SendsAsManyNetworkMessagesAsTheClosedFormsSay) {
  const Topology topology = even_topology(12, 4, 3);
  EXPECT_EQ(network_messages(Algorithm::Direct, topology), 48 * 44);
  EXPECT_EQ(network_messages(Algorithm::TwoLevel, topology), 48 * 11);
  EXPECT_EQ(network_messages(Algorithm::ThreeLevel, topology), 48 * (3 + 2));
  EXPECT_EQ(network_messages(Algorithm::NodePairs, topology), 12 * 11);
}

TEST(HopPlan, StaysOnItsRailHoweverRanksAreNumbered) {
  Topology topology = even_topology(6, 4, 2);
  std::swap(topology[4], topology[7]);
  std::swap(topology[1], topology[22]);
  for (const Algorithm algorithm : {Algorithm::TwoLevel, Algorithm::ThreeLevel, Algorithm::NodePairs}) {
    network_messages(algorithm, topology, [](RankLocation from, RankLocation to) { EXPECT_EQ(from.rail, to.rail); });
  }
}

TEST(RankLocation, FollowsTheClusterFile) {
  const cluster::Cluster frontier = cluster::load_cluster("frontier");
  EXPECT_EQ(location_in(frontier, 9, 5), (RankLocation{.node = 9, .group = 2, .rail = 2}));
  EXPECT_EQ(location_in(cluster::parse_cluster(to_toml(frontier), "copy"), 9, 5), location_in(frontier, 9, 5));
}

TEST(Dispatch, RedundancyIsWhatXMoeReports) {
  EXPECT_NEAR(1 - 2 * chance_of_any(128, 256, 8) / 8, 0.751, 5e-4);
  EXPECT_NEAR(1 - 4 * chance_of_any(64, 256, 8) / 8, 0.548, 5e-4);
}

}  // namespace
}  // namespace caravan::alltoall
