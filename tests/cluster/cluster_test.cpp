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

TEST(ClusterFile, LinksFollowASmallerNode) {
  const Cluster cluster = with("gpus_per_node = 4");
  EXPECT_EQ(cluster.links.front().span, 4);
  EXPECT_EQ(cluster.links.back().bandwidth.value(), 50e9);
}

TEST(ClusterFile, NamesItsFaults) {
  EXPECT_REFUSED(with("links.network.latency = 5"), "must have a unit");
  EXPECT_REFUSED(with("host_memory = 512"), "give a unit");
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

// The figures are worked out by hand from NCCL's graph/tuning.cc, for nodes of 8 and its 14 us across the network.
TEST(Fabric, ARingsLatencyGrowsWithItsRanksAndATreesWithTheirLogarithm) {
  const Cluster cluster = with("links.network = { latency = '14 us', efficiency = 1 }");
  const Fabric fabric(cluster, 16'384);
  const GroupShape all{16'384, 1};
  // LL: 14,336 hops of 1 us within nodes, and 2,047 of 2.7 us between them.
  EXPECT_NEAR(fabric.all_gather(all, Bytes(0)).value(), 14e-6 + 14'336e-6 + 2047 * 2.7e-6, 1e-9);
  // 10 GB take LL128: 1.9 and 4 us a hop, and 92% of NVLink's rate, which is below that of a node's 8 ports.
  const Link& nvlink = cluster.links.front();
  const double transfer = 1e10 * (1 - 1.0 / 16'384) / (nvlink.bandwidth.value() * nvlink.efficiency);
  EXPECT_NEAR(fabric.all_gather(all, Bytes(1e10)).value(), 14e-6 + 14'336 * 1.9e-6 + 2047 * 4e-6 + transfer / 0.92,
              1e-9);
  // Up and down a chain of 8 and a tree of 11 levels.
  EXPECT_NEAR(fabric.all_reduce(all, Bytes(0)).value(), 14e-6 + 2 * (7 * 0.6e-6 + 11 * 5e-6), 1e-9);
  // PAT, with one rank on each of 256 nodes.
  EXPECT_NEAR(fabric.all_gather({256, 8}, Bytes(0)).value(), 14e-6 + 8 * 4e-6 + 256 * 2.8e-6, 1e-9);
}

TEST(Fabric, AnAllToAllsLatencyGrowsWithItsPeers) {
  const Cluster cluster = with("links.network = { latency = '10 us', gap = '1 us' }");
  const Fabric fabric(cluster, 256);
  EXPECT_NEAR(fabric.all_to_all({256, 1}, Bytes(0)).value(), 10e-6 + 247e-6, 1e-12);
  EXPECT_NEAR(fabric.all_to_all({256, 1}, Bytes(0), {.copies = 8}).value(), 10e-6 + 30e-6, 1e-12);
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

TEST(Fabric, APairOnAMeshHasOnlyItsOwnCable) {
  const Cluster cluster{.links = {{"mesh", LinkKind::Mesh, 8, Bandwidth(448e9)}}};
  EXPECT_DOUBLE_EQ(Fabric(cluster, 8).all_gather({2, 1}, Bytes(128e9)).value(), 1);
  EXPECT_DOUBLE_EQ(Fabric(cluster, 8).all_gather({8, 1}, Bytes(512e9)).value(), 1);
}

TEST(Fabric, AnOversubscribedSpineSlowsOnlyWhatCrossesIt) {
  const Cluster tree = with("links.network.span = 256\nlinks.spine = { kind = 'network', taper = 0.25 }");
  const Cluster flat = with("");
  const auto slowdown = [&](int size) {
    return Fabric(tree, 1024).all_to_all({size, 1}, Bytes(1e10)) /
           Fabric(flat, 1024).all_to_all({size, 1}, Bytes(1e10));
  };
  EXPECT_DOUBLE_EQ(slowdown(256), 1);
  EXPECT_NEAR(slowdown(1024), 4 * 768.0 / 1016, 0.02);  // but for the latencies
}

TEST(Fabric, ARackOf72KeepsGroupsOf64OnNvlink) {
  const Cluster cluster = load_cluster("gb200-nvl72");
  EXPECT_EQ(Fabric(cluster, 256).outermost({64, 1})->name, "nvlink");
  EXPECT_EQ(Fabric(cluster, 144).outermost({72, 1})->name, "nvlink");
  EXPECT_EQ(Fabric(cluster, 256).outermost({128, 1})->name, "network");
}

// X-MoE (arXiv 2508.13337) reports 75.1% and 54.8% of the copies redundant, for 8 of 256 experts on 2 and 4 nodes.
TEST(Fabric, SendingATokenToANodeOnceSavesWhatXMoeReports) {
  Cluster cluster = round_numbers();
  cluster.links.front().bandwidth = Bandwidth(1e18);
  const Fabric fabric(cluster, 32);
  const auto saved = [&](int size) {
    return 1 - fabric.all_to_all({size, 1}, Bytes(1e9), {.copies = 8}) / fabric.all_to_all({size, 1}, Bytes(1e9));
  };
  EXPECT_NEAR(saved(16), 0.751, 0.003);
  EXPECT_NEAR(saved(32), 0.548, 0.003);
}

TEST(ClusterFile, TakesEveryAccelerator) {
  for (const std::string& name : preset_names("accelerators")) {
    EXPECT_GE(with("accelerator.base = '" + name + "'").accelerator.memory, 14 * kGiB) << name;
  }
}

TEST(Gemm, ThinExpertsCostTheReadingOfTheirWeights) {
  const Accelerator h100 = load_cluster("dgx-h100").accelerator;
  const auto share_of_peak = [&](const GemmShape& shape) {
    return shape.flops() / h100.gemm_time(shape, Precision::Bf16) / h100.peak.at(Precision::Bf16);
  };
  EXPECT_GT(share_of_peak({8192, 4096, 7168}), 0.55);
  // 16 rows make 16 FLOPs for each byte of weights: at most 3.35 TB/s x 16 of 989 TFLOP/s.
  EXPECT_LT(share_of_peak({16, 4096, 7168, 256}), 16 * 3.35 / 989);
}

TEST(Gemm, FitStaysNearSamplesWhoseTimeIgnoresTheirSize) {
  const GemmFit fit = fit_gemm_curve(
      {{{64, 64, 64}, Seconds(1e-3)}, {{16, 16, 16}, Seconds(1e-3)}, {{4, 32, 32}, Seconds(1e-3)}}, Seconds(0));
  EXPECT_NEAR(fit.limit.value() / (2 * 64 * 64 * 64 / 1e-3), 4, 1e-6);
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
