#include "runtime/probe/survey.h"

#include <gmock/gmock.h>

#include <set>

#include "runtime/comm/thread_transport.h"
#include "runtime/kernels/cpu.h"
#include "runtime/probe/tournament.h"
#include "runtime/train/backend.h"

namespace caravan::probe {
namespace {

using cluster::Survey;
constexpr Seconds kDeadline{60};
const SurveyOptions kSmall{.side = 64, .spell = Seconds(1e-4)};

/// Puts each rank on a host, by the letter at its place. It can also spoil the long messages that its rank receives.
class Housed : public comm::Transport {
 public:
  Housed(comm::Transport& inner, std::string hosts, bool spoils)
      : Transport(kDeadline), inner_(inner), hosts_(std::move(hosts)), spoils_(spoils) {}

  Rank rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  std::string host() const override { return hosts_.substr(rank().value(), 1); }

 private:
  struct Passed : comm::Transfer {
    Passed(const comm::Message& message, comm::Request its) : Transfer(message), request(std::move(its)) {}
    comm::Request request;
  };

  std::shared_ptr<comm::Transfer> start(const comm::Message& it) override {
    const std::span bytes(it.data, it.size);
    return std::make_shared<Passed>(
        it, it.sending ? inner_.send(it.peer, it.tag, bytes) : inner_.receive(it.peer, it.tag, bytes));
  }
  void await(comm::Transfer& transfer) override {
    static_cast<Passed&>(transfer).request.wait();
    if (spoils_ && !transfer.sending && transfer.size > 1000) transfer.data[3] ^= std::byte{0x40};
    transfer.done = true;
  }
  void abandon(comm::Transfer& /*transfer*/) override {}

  comm::Transport& inner_;
  std::string hosts_;
  bool spoils_;
};

Survey survey_of(const std::string& hosts, const SurveyOptions& options, int spoiler = -1) {
  std::vector<Survey> found(hosts.size());
  comm::run_on_threads(static_cast<int>(hosts.size()), kDeadline, [&](comm::Transport& inner) {
    kernels::prepare_cpu(1);
    Housed transport(inner, hosts, inner.rank() == Rank(spoiler));
    train::Backend backend(transport);
    found[inner.rank().value()] = survey(backend, options);
  });
  EXPECT_EQ(found.front().oversubscription, found.back().oversubscription);
  return found.front();
}

std::set<std::string> levels_of(const Survey& found) {
  std::set<std::string> levels;
  for (const cluster::CollectiveCurve& curve : found.collectives) {
    levels.insert(curve.source + ' ' + std::to_string(curve.ranks));
    EXPECT_EQ(curve.wrong_values, 0) << curve.name;
  }
  return levels;
}

TEST(Tournament, AllMeetOnceAndNobodyTwiceInARound) {
  for (int players = 2; players <= 33; ++players) {
    std::set<std::pair<int, int>> met;
    for (int round = 0; round < rounds_for(players); ++round) {
      std::set<int> busy;
      for (const auto& [one, other] : meetings(players, round)) {
        ASSERT_TRUE(busy.insert(one).second && busy.insert(other).second);
        ASSERT_TRUE(met.emplace(std::min(one, other), std::max(one, other)).second);
      }
      ASSERT_EQ(busy.size(), players / 2 * 2);
      ASSERT_TRUE(*busy.begin() >= 0 && *busy.rbegin() < players);
    }
    EXPECT_EQ(met.size(), players * (players - 1) / 2);
  }
}

TEST(Survey, CoversEveryPairOfUnevenNodesInBothDirections) {
  const Survey found = survey_of("abcadeb", kSmall);
  EXPECT_THAT(found.hosts, testing::ElementsAre("a", "b", "c", "d", "e"));
  std::set<std::pair<int, int>> pairs;
  for (const Survey::Pair& pair : found.pairs) {
    if (pair.from != pair.to && pair.bandwidth > Bandwidth() && pair.latency < kDeadline)
      pairs.emplace(pair.from, pair.to);
  }
  EXPECT_EQ(pairs.size(), 20);
  EXPECT_EQ(found.members.at(6).node, 1);
  EXPECT_TRUE(found.oversubscription);
  EXPECT_THAT(levels_of(found), testing::ElementsAre("all 7"));
}

TEST(Survey, HasEachLevelOfEvenNodesHoweverRanksAreDealt) {
  const Survey found = survey_of("abcabc", kSmall);
  EXPECT_THAT(levels_of(found), testing::ElementsAre("all 6", "network 3", "node 2"));
  EXPECT_FALSE(found.oversubscription);
}

TEST(Survey, CountsValuesThatArriveWrong) {
  const Survey found = survey_of("aaa", kSmall, 2);
  ASSERT_EQ(found.collectives.size(), 3);
  for (const cluster::CollectiveCurve& curve : found.collectives) EXPECT_GT(curve.wrong_values, 0) << curve.name;
}

TEST(Survey, TheNetworkTakesTheMedianPairAndKeepsWhatCollectivesReach) {
  cluster::Cluster cluster{.gpus_per_node = 2,
                           .links = {{.kind = cluster::LinkKind::Network, .bandwidth = Bandwidth(40)}}};
  fit_network({.pairs = {{0, 1, Bandwidth(110)}, {0, 2, Bandwidth(10)}, {1, 2, Bandwidth(100)}}}, cluster);
  EXPECT_EQ(cluster.links[0].bandwidth, Bandwidth(50));
  EXPECT_DOUBLE_EQ(cluster.links[0].efficiency, 0.8);
}

}  // namespace
}  // namespace caravan::probe
