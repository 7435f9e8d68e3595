#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <random>

#include "accept/judge.h"
#include "cluster/cluster_file.h"

namespace caravan::accept {
namespace {

using cluster::Survey;
using testing::HasSubstr;
using testing::Not;

/// Each reading is `share(from, to)` of 10 GB/s, less up to `noise` of that.
Survey survey_of(int nodes, double noise, unsigned seed, const std::function<double(int, int)>& share) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> kept(1 - noise, 1);
  Survey survey;
  for (int from = 0; from < nodes; ++from) {
    survey.hosts.push_back("n" + std::to_string(from) + "x");
    survey.members.push_back({from, FlopRate(1e12 * kept(random)), Bandwidth(1e11 * kept(random))});
    for (int to = 0; to < nodes; ++to) {
      if (to != from)
        survey.pairs.push_back({from, to, Bandwidth(1e10 * share(from, to) * kept(random)), Seconds(1e-5)});
    }
  }
  return survey;
}

double sound(int /*from*/, int /*to*/) { return 1; }

Acceptance judged(const Survey& survey) { return judge(survey, {.devices = {importers::Device{}}}, std::nullopt, {}); }

Check named(const Acceptance& acceptance, const std::string& name) {
  const auto check = std::ranges::find(acceptance.checks, name, &Check::name);
  return check == acceptance.checks.end() ? Check{.detail = "missing"} : *check;
}

TEST(Peers, ANoisyHealthyClusterPasses) {
  for (const int nodes : {2, 3, 4, 5, 8, 32}) {
    for (unsigned seed = 0; seed < 30; ++seed) EXPECT_TRUE(judged(survey_of(nodes, 0.28, seed, sound)).accepted());
  }
}

TEST(Peers, ANodeAtHalfSpeedIsNamedAlone) {
  for (const int nodes : {3, 4, 5, 8, 32}) {
    for (unsigned seed = 0; seed < 30; ++seed) {
      const int slow = static_cast<int>(seed) % nodes;
      const bool sends = seed % 3 != 0;
      const bool receives = seed % 3 != 1;
      const Survey survey = survey_of(nodes, 0.1, seed, [&](int from, int to) {
        return (sends && from == slow) || (receives && to == slow) ? 0.5 : 1;
      });
      const Acceptance acceptance = judged(survey);
      const Check check = named(acceptance, "slow_node");
      EXPECT_EQ(check.status, Status::Fail);
      for (int node = 0; node < nodes; ++node)
        EXPECT_EQ(check.detail.find(survey.hosts[node]) != std::string::npos, node == slow) << check.detail;
      EXPECT_LE(named(acceptance, "slow_link").status, Status::Skipped);
      EXPECT_NEAR(acceptance.degradation.network, 0.5, 0.06);
    }
  }
}

TEST(Peers, HalfOfTheNodesMayBeSlow) {
  const auto share = [](int from, int to) { return from < 2 || to < 2 ? 0.5 : 1; };
  const Check check = named(judged(survey_of(4, 0.05, 1, share)), "slow_node");
  EXPECT_EQ(check.status, Status::Fail);
  EXPECT_THAT(check.detail, testing::AllOf(HasSubstr("n0x"), HasSubstr("n1x"), Not(HasSubstr("n2x"))));
}

TEST(Peers, ASlowPathBlamesNeitherNode) {
  const Acceptance both = judged(survey_of(6, 0.05, 1, [](int from, int to) { return from * to == 8 ? 0.4 : 1; }));
  EXPECT_EQ(named(both, "slow_node").status, Status::Pass);
  EXPECT_EQ(named(both, "slow_link").status, Status::Fail);
  EXPECT_THAT(named(both, "slow_link").detail, HasSubstr("n2x and n4x"));

  const auto one_way = [](int from, int to) { return from == 2 && to == 4 ? 0.4 : 1; };
  EXPECT_EQ(named(judged(survey_of(6, 0.05, 1, one_way)), "slow_link").status, Status::Warn);
}

TEST(Peers, OfTwoNodesNeitherCanBeBlamed) {
  const Survey survey = survey_of(2, 0, 1, sound);
  EXPECT_EQ(named(judged(survey), "slow_node").status, Status::Skipped);
  // One port of 400 Gb/s should carry far more than 10 GB/s.
  const Check check = named(judge(survey, {}, cluster::load_cluster("dgx-h100"), {}), "pair_bandwidth");
  EXPECT_EQ(check.status, Status::Fail);
  EXPECT_THAT(check.detail, HasSubstr("cannot be told whether n0x or n1x"));
}

TEST(Peers, ASlowRankIsNamedWithItsHost) {
  Survey survey = survey_of(8, 0.02, 1, sound);
  survey.members[5].gemm = FlopRate(0.6e12);
  const Acceptance acceptance = judged(survey);
  EXPECT_EQ(named(acceptance, "gemm_speed").status, Status::Fail);
  EXPECT_THAT(named(acceptance, "gemm_speed").detail, HasSubstr("rank 5 on n5x"));
  EXPECT_EQ(named(acceptance, "memory_speed").status, Status::Pass);
  EXPECT_NEAR(acceptance.degradation.gemm, 0.6, 0.02);
  // Without GPUs, another program may have had the core.
  EXPECT_EQ(named(judge(survey, {}, std::nullopt, {}), "gemm_speed").status, Status::Warn);
}

}  // namespace
}  // namespace caravan::accept
