#include "alltoall/discovery.h"

#include <barrier>
#include <future>
#include <map>

#include "cluster/cluster_file.h"
#include "support.h"

namespace caravan::alltoall {
namespace {

using testing::ElementsAre;

const cluster::Cluster* four_gpus_two_nics_two_nodes() {
  static const cluster::Cluster kCluster = cluster::parse_cluster(
      "version = 1\nbase = \"dgx-h100\"\ngpus_per_node = 4\nnics_per_node = 2\nnodes_per_switch = 2\n", "cluster");
  return &kCluster;
}

struct Member {
  std::string host;
  std::map<std::string, std::string> variables;
  int rank = 0;
  const cluster::Cluster* cluster = four_gpus_two_nics_two_nodes();
};

struct Found {
  std::vector<int> nodes;
  std::vector<int> switches;
  std::vector<int> rails;
};

/// With a thread for each member of a group, in a job of 12 ranks.
Found discover(std::vector<Member> members) {
  std::vector<std::string> texts(members.size());
  std::barrier barrier(std::ssize(members));
  std::vector<std::future<Topology>> results(members.size());
  for (int i = 0; i < std::ssize(members); ++i) {
    results[i] = std::async(std::launch::async, [&, i] {
      Member& own = members[i];
      const Process self{i, own.rank, 12, own.host, [&](const char* name) { return own.variables[name]; }};
      return discover_topology(self, own.cluster, [&](const std::string& text) {
        texts[i] = text;
        barrier.arrive_and_wait();
        std::vector<std::string> all = texts;
        barrier.arrive_and_wait();
        return all;
      });
    });
  }
  const Topology topology = results.front().get();
  for (std::size_t i = 1; i < results.size(); ++i) EXPECT_EQ(results[i].get(), topology);
  Found found;
  for (const RankLocation& location : topology) {
    found.nodes.push_back(location.node);
    found.switches.push_back(location.group);
    found.rails.push_back(location.rail);
  }
  return found;
}

std::vector<Member> on_hosts(std::string_view hosts, const Member& model) {
  std::vector<Member> members(hosts.size(), model);
  for (int i = 0; i < std::ssize(hosts); ++i) {
    members[i].host = hosts.substr(i, 1);
    members[i].rank = i;
  }
  return members;
}

TEST(Discovery, HostsAreNodes) {
  EXPECT_THAT(discover(on_hosts("abac", {.cluster = nullptr})).nodes, ElementsAre(0, 1, 0, 2));
}

TEST(Discovery, SlurmNamesTheLeafSwitchUnlessALabelDoes) {
  const Found found = discover({{"a", {{"SLURM_TOPOLOGY_ADDR", "top.s1.n1"}}},
                                {"b", {{"SLURM_TOPOLOGY_ADDR", "top.s2.n2"}}},
                                {"c", {{"SLURM_TOPOLOGY_ADDR", "top.s1.n3"}}},
                                {"d", {{"SLURM_TOPOLOGY_ADDR", "top.s2.n4"}, {"CARAVAN_SWITCH", "mine"}}}});
  EXPECT_THAT(found.switches, ElementsAre(0, 1, 0, 2));
}

TEST(Discovery, LabelsAreFreeText) {
  const Found found = discover({{"a", {{"CARAVAN_NODE", "left"}, {"CARAVAN_NIC", "ib 1"}}},
                                {"a", {{"CARAVAN_NODE", "right"}, {"CARAVAN_NIC", "ib 0"}}},
                                {"a", {{"CARAVAN_NODE", "left"}, {"CARAVAN_NIC", "ib 0"}}}});
  EXPECT_THAT(found.nodes, ElementsAre(0, 1, 0));
  EXPECT_THAT(found.rails, ElementsAre(0, 1, 1));
}

TEST(Discovery, AClusterCutsOneHostByTheRanksInTheJob) {
  const Found found = discover({{.rank = 1}, {.rank = 3}, {.rank = 4}, {.rank = 10}});
  EXPECT_THAT(found.nodes, ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(found.switches, ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(found.rails, ElementsAre(0, 1, 0, 1));
}

TEST(Discovery, AClusterNeverCutsRealHosts) {
  const Member model{.variables = {{"GROUP_WORLD_SIZE", "3"}}};
  const Found found = discover(on_hosts("aaaaaabc", model));
  EXPECT_THAT(found.nodes, ElementsAre(0, 0, 0, 0, 0, 0, 1, 2));
  EXPECT_THAT(found.switches, ElementsAre(0, 0, 0, 0, 0, 0, 0, 1));
  EXPECT_THAT(discover(on_hosts("aaaaaa", model)).nodes, testing::Each(0));
}

TEST(Discovery, ASubgroupKeepsTheLaunchersNumbers) {
  const Found found = discover({{"b", {{"GROUP_RANK", "1"}, {"LOCAL_RANK", "0"}}},
                                {"b", {{"GROUP_RANK", "1"}, {"LOCAL_RANK", "2"}}},
                                {"c", {{"SLURM_NODEID", "2"}, {"SLURM_LOCALID", "3"}}}});
  EXPECT_THAT(found.switches, ElementsAre(0, 0, 1));
  EXPECT_THAT(found.rails, ElementsAre(0, 1, 1));
}

TEST(Discovery, NumbersThatAllRanksInheritedAreIgnored) {
  const Found found = discover(on_hosts("aaabc", {.variables = {{"SLURM_NODEID", "0"}, {"SLURM_LOCALID", "0"}}}));
  EXPECT_THAT(found.switches, ElementsAre(0, 0, 0, 0, 1));
  EXPECT_THAT(found.rails, ElementsAre(0, 0, 1, 0, 0));
}

TEST(Discovery, RefusesClustersThatDiffer) {
  EXPECT_REFUSED(discover({{.host = "a"}, {.host = "b", .cluster = nullptr}}),
                 "nodes_per_switch 2, but rank 1 has none");
}

}  // namespace
}  // namespace caravan::alltoall
