#include "placement/rebalance.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "support.h"

namespace caravan::placement {
namespace {

using Loads = std::vector<double>;
using Lists = std::vector<std::vector<ExpertId>>;

Loads skewed(int experts, std::mt19937& random) {
  Loads loads(experts);
  for (double& load : loads) load = std::floor(100 * std::exp((random() % 1000 + random() % 1000) / 500.0));
  return loads;
}

double cost(const Placement& before, const Placement& after, const Loads& loads, const ChangePenalties& penalties) {
  int copies = -after.experts();
  for (int member = 0; member < after.members(); ++member) copies += std::ssize(after.experts_of(member));
  return std::ranges::max(member_loads(after, loads)) + penalties.move * experts_moved(before, after) +
         penalties.copy * copies;
}

void expect_valid_successor(const Placement& before, const Placement& after) {
  const int owned = before.owned_per_member();
  std::multiset<ExpertId> with_owner;
  for (int member = 0; member < before.members(); ++member) {
    const std::vector<ExpertId>& list = after.experts_of(member);
    ASSERT_GE(std::ssize(list), owned);
    EXPECT_LE(std::ssize(list), before.slots_per_member());
    EXPECT_EQ(std::set(list.begin(), list.end()).size(), list.size());
    with_owner.insert(list.begin(), list.begin() + owned);
    for (int place = 0; place < owned; ++place) {
      const auto found = std::ranges::find(list, before.experts_of(member)[place]) - list.begin();
      EXPECT_TRUE(found == place || found >= owned);
    }
  }
  for (int expert = 0; expert < before.experts(); ++expert) EXPECT_EQ(with_owner.count(ExpertId(expert)), 1);
}

/// The lowest cost over all ways to fill one redundant slot on each member from `member` on.
double cheapest_copies(const Placement& before, Lists& lists, int member, const Loads& loads,
                       const ChangePenalties& penalties) {
  if (member == before.members() || before.redundant_per_member() == 0) {
    return cost(before, Placement(lists, before.experts(), before.redundant_per_member()), loads, penalties);
  }
  double best = cheapest_copies(before, lists, member + 1, loads, penalties);
  for (int expert = 0; expert < before.experts(); ++expert) {
    if (std::ranges::count(lists[member], ExpertId(expert)) > 0) continue;
    lists[member].emplace_back(expert);
    best = std::min(best, cheapest_copies(before, lists, member + 1, loads, penalties));
    lists[member].pop_back();
  }
  return best;
}

double optimum(const Placement& before, const Loads& loads, const ChangePenalties& penalties) {
  std::vector<int> owners(before.experts());
  for (int expert = 0; expert < before.experts(); ++expert) owners[expert] = expert / before.owned_per_member();
  double best = INFINITY;
  do {
    Lists lists(before.members());
    for (int expert = 0; expert < before.experts(); ++expert) lists[owners[expert]].emplace_back(expert);
    best = std::min(best, cheapest_copies(before, lists, 0, loads, penalties));
  } while (std::ranges::next_permutation(owners).found);
  return best;
}

TEST(Rebalance, MeasuresWithCopiesSharingTheLoad) {
  const Placement placement({{ExpertId(1)}, {ExpertId(0), ExpertId(1)}}, 2, 1);
  EXPECT_THAT(member_loads(placement, Loads{2, 6}), testing::ElementsAre(3, 5));
  EXPECT_EQ(imbalance(placement, Loads{2, 6}), 1.25);
  EXPECT_EQ(imbalance(placement, Loads{0, 0}), 1);
  EXPECT_EQ(experts_moved(Placement::in_order(2, 2, 1), placement), 2);
}

TEST(Rebalance, StaysValidAndPaysAsLoadsChange) {
  std::mt19937 random(1);
  int changes = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const int members = 1 + random() % 9;
    const int experts = members * (1 + random() % 5);
    Placement placement = Placement::in_order(experts, members, random() % 4);
    for (int step = 0; step < 4; ++step) {
      Loads loads = skewed(experts, random);
      loads[random() % experts] *= random() % 20;
      const ChangePenalties penalties{.move = 20.0 * (random() % 3), .copy = 30.0 * (random() % 3)};
      const Placement next = rebalance(placement, loads, penalties);
      expect_valid_successor(placement, next);
      EXPECT_EQ(next, rebalance(placement, loads, penalties));
      if (next == placement) continue;
      EXPECT_LT(cost(placement, next, loads, penalties), cost(placement, placement, loads, penalties));
      placement = next;
      ++changes;
    }
  }
  EXPECT_GT(changes, 250);
}

TEST(Rebalance, ComesCloseToTheOptimum) {
  std::mt19937 random(2);
  for (const Placement& before : {Placement::in_order(9, 3), Placement::in_order(8, 4), Placement::in_order(10, 2),
                                  Placement::in_order(6, 3, 1), Placement::in_order(4, 4, 1)}) {
    for (int trial = 0; trial < 10; ++trial) {
      const Loads loads = skewed(before.experts(), random);
      const ChangePenalties penalties{.move = 15.0 * (trial % 3), .copy = 10.0 * (trial % 2)};
      EXPECT_LE(cost(before, rebalance(before, loads, penalties), loads, penalties),
                1.02 * optimum(before, loads, penalties));
    }
  }
}

TEST(Rebalance, EvenLoadsMoveNothingEvenForFree) {
  for (const int redundant : {0, 1, 3}) {
    const Placement before = Placement::in_order(21, 7, redundant);
    for (const double load : {0.0, 0.1, 1e15}) EXPECT_EQ(rebalance(before, Loads(21, load), {}), before);
  }
}

TEST(Rebalance, ASwapMustRepayBothMoves) {
  const Placement before = Placement::in_order(4, 2);
  const Loads loads{6, 6, 4, 4};
  EXPECT_EQ(rebalance(before, loads, {.move = 1.01}), before);
  EXPECT_EQ(rebalance(before, loads, {.move = INFINITY}), before);
  EXPECT_EQ(experts_moved(before, rebalance(before, loads, {.move = 0.99})), 2);
}

TEST(Rebalance, RelievesTiedMembers) {
  const Placement before = Placement::in_order(16, 8);
  Loads loads(16, 1);
  std::fill_n(loads.begin(), 8, 9);
  const Placement after = rebalance(before, loads, {.move = 0.5});
  EXPECT_EQ(imbalance(after, loads), 1);
  EXPECT_EQ(experts_moved(before, after), 8);
}

TEST(Rebalance, LooksPastAStuckExtremePair) {
  // No swap narrows the gap between the first member and the last.
  const Loads loads{10, 10, 7, 7, 10, 0};
  EXPECT_EQ(std::ranges::max(member_loads(rebalance(Placement::in_order(6, 3), loads, {}), loads)), 17);
}

TEST(Rebalance, SpreadsAnExpertThatHasMostOfTheLoad) {
  for (const int experts : {16, 64}) {
    Loads loads(experts, 1);
    loads[5] = 1000;
    const Placement before = Placement::in_order(experts, 16, 1);
    const Placement after = rebalance(before, loads, {.move = 0.1});
    EXPECT_EQ(after.slots_of(ExpertId(5)).size(), 16);
    EXPECT_EQ(experts_moved(before, after), 15);
  }
}

TEST(Rebalance, DropsCopiesThatNoLongerPay) {
  const Placement copied({{ExpertId(0), ExpertId(1)}, {ExpertId(1), ExpertId(0)}}, 2, 1);
  for (const double load : {0.0, 10.0}) {
    EXPECT_EQ(rebalance(copied, Loads(2, load), {.move = 100, .copy = 1}), Placement::in_order(2, 2, 1));
    EXPECT_EQ(rebalance(copied, Loads(2, load), {.move = 100}), copied);
  }
}

TEST(Rebalance, LevelsAThousandExperts) {
  std::mt19937 random(3);
  const Loads loads = skewed(1024, random);
  const Placement before = Placement::in_order(1024, 256, 1);
  const Placement after = rebalance(before, loads, {.move = 0.1});
  expect_valid_successor(before, after);
  EXPECT_LT(imbalance(after, loads), 1.02);
}

TEST(Rebalance, LevelsThousandsOfExpertsOnFewMembersAndOnMany) {
  std::mt19937 random(4);
  const Loads loads = skewed(2560, random);
  for (const Placement& before : {Placement::in_order(2560, 16), Placement::in_order(2560, 160, 1)}) {
    const Placement after = rebalance(before, loads, {.move = 0.1});
    expect_valid_successor(before, after);
    EXPECT_LT(imbalance(after, loads), 1.002);
  }
}

}  // namespace
}  // namespace caravan::placement
