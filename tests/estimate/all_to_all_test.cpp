#include "estimate/all_to_all.h"

#include "cluster/cluster_file.h"
#include "support.h"

namespace caravan::estimate {
namespace {

using alltoall::Algorithm;

cluster::Cluster nodes_of_four(std::string_view latency) {
  return cluster::parse_cluster(fmt::format(R"(version = 1
      gpus_per_node = 4
      accelerator = {{ base = "mi250x-gcd" }}
      links.local = {{ kind = "direct", span = "node", bandwidth = "1e9 GB/s" }}
      links.network = {{ kind = "network", ports = 1, bandwidth = "4 GB/s", latency = "{0}", gap = "{0}" }})",
                                            latency),
                                "test");
}

TEST(AllToAllEstimator, ChargesEachMessageAndEachByteOfTheNetwork) {
  const cluster::Cluster cluster = nodes_of_four("10 us");
  const AllToAllEstimator estimator(cluster, 16, {16, 1});
  // A node's 4 x 12 blocks of 1 kB take 12 us on its port, in 12 messages a rank or in 3.
  EXPECT_NEAR(estimator.all_to_all(Algorithm::Direct, Bytes(1e3)).value(), 132e-6, 1e-9);
  EXPECT_NEAR(estimator.all_to_all(Algorithm::TwoLevel, Bytes(1e3)).value(), 42e-6, 1e-9);
  EXPECT_NE(estimator.cheapest(Bytes(1e3)), Algorithm::Direct);
  EXPECT_EQ(estimator.cheapest(kGiB), Algorithm::Direct);
}

TEST(AllToAllEstimator, DeduplicationSavesWhatTheClosedFormSays) {
  const cluster::Cluster cluster = nodes_of_four("0 us");
  const auto gain = [&](int gpus) {
    const AllToAllEstimator estimator(cluster, gpus, {gpus, 1});
    return estimator.dispatch({kMiB, 256, 8}, false) / estimator.dispatch({kMiB, 256, 8}, true);
  };
  EXPECT_NEAR(gain(8), 1 / (1 - 0.751), 0.01);
  EXPECT_NEAR(gain(16), 1 / (1 - 0.548), 0.01);
}

}  // namespace
}  // namespace caravan::estimate
