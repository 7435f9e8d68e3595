#include "alltoall/autotuner.h"

#include <map>
#include <set>

#include "support.h"
#include "topologies.h"

namespace caravan::alltoall {
namespace {

using testing::ElementsAre;

/// Its candidates among two nodes of two ranks are the vendor's, direct, pairwise and two-level.
constexpr SizeClass kLarge{.equal = true, .bits = 20};

Algorithm winner(double vendor, double direct, double two_level) {
  const std::map<Algorithm, double> times{{Algorithm::Vendor, vendor},
                                          {Algorithm::Direct, direct},
                                          {Algorithm::Pairwise, 5},
                                          {Algorithm::TwoLevel, two_level}};
  Autotuner tuner(even_topology(2, 2), {.tuning = Seconds(60)});
  std::set<Algorithm> warm;
  int trial = 0;
  return tuner.tune(kLarge, true, [&](Algorithm algorithm, int repeats) {
    // The first call of a plan is slow, and now and then any is.
    const bool cold = warm.insert(algorithm).second && algorithm == Algorithm::TwoLevel;
    return Seconds(repeats * times.at(algorithm) * (++trial % 7 == 0 || cold ? 30e-3 : 1e-3));
  });
}

/// What one call times, if each trial takes a second.
std::vector<Algorithm> trials_of_a_call(Autotuner::Options options) {
  std::vector<Algorithm> tried;
  Autotuner(even_topology(2, 2), options).tune(kLarge, true, [&](Algorithm algorithm, int /*repeats*/) {
    tried.push_back(algorithm);
    return Seconds(1);
  });
  return tried;
}

TEST(Autotuner, KeepsTheVendorUnlessItIsClearlyBeaten) {
  EXPECT_EQ(winner(1, 0.91, 3), Algorithm::Vendor);
  EXPECT_EQ(winner(1, 0.89, 3), Algorithm::Direct);
  EXPECT_EQ(winner(1, 0.8, 0.7), Algorithm::TwoLevel);
}

TEST(Autotuner, ACallIsOneTrialOrWholeRounds) {
  EXPECT_THAT(trials_of_a_call({}), ElementsAre(Algorithm::Vendor));
  EXPECT_THAT(trials_of_a_call({.tuning = kTuningTime}),
              ElementsAre(Algorithm::Vendor, Algorithm::Direct, Algorithm::Pairwise, Algorithm::TwoLevel));
  EXPECT_THAT(trials_of_a_call({.algorithm = Algorithm::Direct, .tuning = kTuningTime}), ElementsAre());
}

TEST(Autotuner, SizesWithinAFactorOfTwoShareAWinner) {
  Autotuner tuner(even_topology(2, 2), {.tuning = kTuningTime});
  tuner.tune(SizeClass::of(1024, true), true, [](Algorithm algorithm, int /*repeats*/) {
    return Seconds(algorithm == Algorithm::NodePairs ? 1e-6 : 1e-5);
  });
  EXPECT_EQ(tuner.winner(SizeClass::of(2047, true)), Algorithm::NodePairs);
  EXPECT_EQ(tuner.winner(SizeClass::of(2048, true)), std::nullopt);
  EXPECT_EQ(tuner.winner(SizeClass::of(1024, false)), std::nullopt);
}

}  // namespace
}  // namespace caravan::alltoall
