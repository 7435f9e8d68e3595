#include "base/presets.h"
#include "cluster/cluster_file.h"
#include "cluster/collectives.h"
#include "cluster/fit.h"
#include "support.h"

namespace caravan::cluster {
namespace {

Cluster with(const std::string& lines) { return parse_cluster("version = 1\nbase = 'dgx-h100'\n" + lines, "c.toml"); }

/// Nodes of 8 at 100 GB/s, and 10 GB/s for each GPU between them.
Cluster round_numbers() {
  return {.links = {{"inside", LinkKind::Direct, 8, Bandwidth(100e9)},
                    {"between", LinkKind::Network, kMaxGpus, Bandwidth(10e9)}}};
}

TEST(ClusterFile, EveryPresetSurvivesBeingWrittenAndRead) {
  for (const std::string& name : preset_names("clusters")) {
    const std::string text = to_toml(load_cluster(name));
    EXPECT_EQ(to_toml(parse_cluster(text, name)), text);
  }
}

TEST(ClusterFile, OverridesOneValueOfAPreset) {
  const Cluster cluster = with("links.network.bandwidth = '200 Gb/s'\naccelerator.memory = '40GiB'");
  EXPECT_EQ(cluster.links.back().bandwidth.value(), 25e9);
  EXPECT_EQ(cluster.links.front().bandwidth.value(), 450e9);
  EXPECT_EQ(cluster.accelerator.memory, 40 * kGiB);
  EXPECT_EQ(cluster.accelerator.peak.at(Precision::Bf16).value(), 989e12);
}

TEST(ClusterFile, NamesItsFaults) {
  EXPECT_REFUSED(with("links.network.bandwith = 1"), "did you mean 'bandwidth'");
  EXPECT_REFUSED(with("gpus_pre_node = 4"), "did you mean 'gpus_per_node'");
  EXPECT_REFUSED(with("accelerator.memory = 80"), "give a unit");
  EXPECT_REFUSED(with("links.network.span = 64"), "join only 64 GPUs");
  EXPECT_REFUSED(parse_cluster("version = 2", "c.toml"), "reads versions up to 1");
  EXPECT_REFUSED(parse_cluster("name = 'x'", "c.toml"), "version = 1");
}

TEST(Fabric, AllToAllPaysTheNetworkOnlyForWhatLeavesTheNode) {
  const Cluster cluster = round_numbers();
  const Fabric fabric(cluster, 64);
  EXPECT_DOUBLE_EQ(fabric.all_to_all({8, 1}, Bytes(1e9)).value(), 7.0 / 8 / 100);
  EXPECT_DOUBLE_EQ(fabric.all_to_all({32, 1}, Bytes(1e9)).value(), 24.0 / 32 / 10);
  EXPECT_EQ(fabric.all_to_all({1, 1}, Bytes(1e9)).value(), 0);
}

TEST(Fabric, AGroupsLinkFollowsFromItsPlaceNotItsSize) {
  const Cluster cluster = round_numbers();
  const Fabric fabric(cluster, 24);
  EXPECT_EQ(fabric.outermost({2, 1})->name, "inside");
  EXPECT_EQ(fabric.outermost({3, 8})->name, "between");
  EXPECT_EQ(fabric.outermost({6, 1})->name, "between");  // the second group of six straddles two nodes
  EXPECT_DOUBLE_EQ(fabric.all_reduce({3, 8}, Bytes(3e9)).value(), 2 * 2.0 / 10);
  EXPECT_DOUBLE_EQ(fabric.all_gather({24, 1}, Bytes(24e9)).value(), 23.0 / 80);  // over all eight ports of a node
}

TEST(Gemm, ThinExpertsCostTheReadingOfTheirWeights) {
  const Accelerator h100 = load_cluster("dgx-h100").accelerator;
  const auto share_of_peak = [&](const GemmShape& shape) {
    return shape.flops() / h100.gemm_time(shape, Precision::Bf16) / h100.peak.at(Precision::Bf16);
  };
  EXPECT_GT(share_of_peak({8192, 4096, 7168}), 0.6);
  // 16 rows make 16 FLOPs for each byte of weights: at most 3.35 TB/s x 16 of 989 TFLOP/s.
  EXPECT_LT(share_of_peak({16, 4096, 7168, 256}), 16 * 3.35 / 989);
}

TEST(Gemm, FitRecoversTheCurveThatMadeItsSamples) {
  const Accelerator truth{.memory_bandwidth = Bandwidth(1e18),
                          .launch = Seconds(2e-6),
                          .peak = {{Precision::Fp32, FlopRate(1e11)}},
                          .gemm = {.efficiency = 1, .edge = 12, .depth = 30}};
  std::vector<GemmSample> samples;
  for (const double m : {16, 256, 2048}) {
    for (const double k : {64, 1024}) samples.push_back({{m, 256, k}, truth.gemm_time({m, 256, k}, Precision::Fp32)});
  }
  const GemmFit fit = fit_gemm_curve(samples, truth.launch);
  EXPECT_NEAR(fit.limit.value(), 1e11, 1e8);
  EXPECT_NEAR(fit.edge, 12, 0.1);
  EXPECT_NEAR(fit.depth, 30, 0.1);
}

}  // namespace
}  // namespace caravan::cluster
