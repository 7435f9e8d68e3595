#include <map>

#include "alltoall/dispatch.h"
#include "alltoall/hop_plan.h"
#include "base/names.h"
#include "cluster/cluster_file.h"
#include "support.h"
#include "topologies.h"

namespace caravan::alltoall {
namespace {

TEST(Itinerary, BothEndsOfEveryMessageListTheSameBlocks) {
  using Blocks = std::vector<std::pair<int, int>>;
  for (int seed = 0; seed < 48; ++seed) {
    for (const Algorithm algorithm : all_values<Algorithm>()) {
      const HopPlan plan(algorithm, random_seats(1 + seed % 24, seed));
      std::map<std::array<int, 3>, Blocks> sent;
      std::map<std::array<int, 3>, Blocks> received;
      for (int member = 0; member < plan.members(); ++member) {
        const Itinerary way = itinerary_of(plan, member);
        const auto named = [&](const Itinerary::Message& message) {
          Blocks blocks;
          for (const int i : message.blocks) blocks.emplace_back(way.blocks[i].source, way.blocks[i].destination);
          return blocks;
        };
        for (int hop = 0; hop < plan.hops(); ++hop) {
          for (const auto& message : way.hops[hop].sends) sent[{hop, member, message.peer}] = named(message);
          for (const auto& message : way.hops[hop].receives) received[{hop, message.peer, member}] = named(message);
        }
        EXPECT_EQ(std::ranges::count(way.blocks, member, &Itinerary::Block::destination), plan.members());
      }
      EXPECT_EQ(sent, received) << name_of(algorithm) << ", seed " << seed;
    }
  }
}

/// Calls `visit(from, to)` for each message that leaves a node, and returns how many there are.
int network_messages(Algorithm algorithm, const Seats& seats, const std::function<void(Seat, Seat)>& visit = nullptr) {
  const HopPlan plan(algorithm, seats);
  int count = 0;
  for (int member = 0; member < plan.members(); ++member) {
    for (const Itinerary::Hop& hop : itinerary_of(plan, member).hops) {
      for (const Itinerary::Message& message : hop.sends) {
        if (seats[message.peer].node == seats[member].node) continue;
        ++count;
        if (visit) visit(seats[member], seats[message.peer]);
      }
    }
  }
  return count;
}

TEST(HopPlan, SendsAsManyNetworkMessagesAsTheClosedFormsSay) {
  const Seats seats = even_seats(12, 4, 3);
  EXPECT_EQ(network_messages(Algorithm::Direct, seats), 48 * 44);
  EXPECT_EQ(network_messages(Algorithm::TwoLevel, seats), 48 * 11);
  EXPECT_EQ(network_messages(Algorithm::ThreeLevel, seats), 48 * (3 + 2));
  EXPECT_EQ(network_messages(Algorithm::NodePairs, seats), 12 * 11);
}

TEST(HopPlan, StaysOnItsRailHoweverRanksAreNumbered) {
  Seats seats = even_seats(6, 4, 2);
  std::swap(seats[4], seats[7]);
  std::swap(seats[1], seats[22]);
  for (const Algorithm algorithm : {Algorithm::TwoLevel, Algorithm::ThreeLevel, Algorithm::NodePairs}) {
    network_messages(algorithm, seats, [](Seat from, Seat to) { EXPECT_EQ(from.rail, to.rail); });
  }
}

TEST(Seat, FollowsTheClusterFile) {
  const cluster::Cluster frontier = cluster::load_cluster("frontier");
  EXPECT_EQ(seat_in(frontier, 9, 5), (Seat{.node = 9, .group = 2, .rail = 2}));
  EXPECT_EQ(seat_in(cluster::parse_cluster(to_toml(frontier), "copy"), 9, 5), seat_in(frontier, 9, 5));
}

TEST(Dispatch, RedundancyIsWhatXMoeReports) {
  EXPECT_NEAR(1 - 2 * chance_of_any(128, 256, 8) / 8, 0.751, 5e-4);
  EXPECT_NEAR(1 - 4 * chance_of_any(64, 256, 8) / 8, 0.548, 5e-4);
}

}  // namespace
}  // namespace caravan::alltoall
