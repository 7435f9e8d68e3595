#include "alltoall/discovery.h"

#ifdef CARAVAN_WITH_HWLOC
#include <hwloc.h>
#endif

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "base/error.h"

namespace caravan::alltoall {
namespace {

#ifdef CARAVAN_WITH_HWLOC

/// InfiniBand and the like if the machine has any, since its Ethernet ports are then for management.
std::vector<hwloc_obj_t> fastest_nics(hwloc_topology_t topology) {
  std::vector<hwloc_obj_t> nics;
  for (const auto kind : {HWLOC_OBJ_OSDEV_OPENFABRICS, HWLOC_OBJ_OSDEV_NETWORK}) {
    for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(topology, device)) != nullptr;) {
      if (device->attr->osdev.type == kind) nics.push_back(device);
    }
    if (!nics.empty()) break;
  }
  // Slingshot's ports are network devices too, named hsn0, hsn1 and so on.
  const auto is_slingshot = [](hwloc_obj_t nic) { return std::string_view(nic->name).starts_with("hsn"); };
  if (std::ranges::any_of(nics, is_slingshot)) std::erase_if(nics, std::not_fn(is_slingshot));
  return nics;
}

/// The name of the fastest kind of NIC that lies nearest this process's cores; empty if hwloc cannot tell.
std::string nearest_nic() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return "";
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> bound(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  // Probing GPUs and displays is slow, and tells nothing about NICs. The Linux component reads the PCI tree itself;
  // "pci" only adds vendors' names, which libpciaccess never frees.
  for (const char* const component : {"gl", "opencl", "cuda", "nvml", "rsmi", "levelzero", "pci"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  if (hwloc_topology_load(topology) != 0 || hwloc_get_cpubind(topology, bound.get(), HWLOC_CPUBIND_PROCESS) != 0) {
    return "";
  }
  // The NIC whose own cores are the smallest set that holds all of this process's.
  std::string nearest;
  int fewest = 0;
  for (hwloc_obj_t nic : fastest_nics(topology)) {
    const hwloc_const_cpuset_t cores = hwloc_get_non_io_ancestor_obj(topology, nic)->cpuset;
    if (hwloc_bitmap_isincluded(bound.get(), cores) == 0) continue;
    if (!nearest.empty() && hwloc_bitmap_weight(cores) >= fewest) continue;
    nearest = nic->name;
    fewest = hwloc_bitmap_weight(cores);
  }
  return nearest;
}

#else

std::string nearest_nic() { return ""; }

#endif

/// Slurm's address is the switches from the top down and then the node, joined by dots. A node's name may have dots
/// too, so the pattern, such as "switch.switch.node", tells where it starts.
std::string leaf_switch(const Process& self) {
  const std::string address = self.variable("SLURM_TOPOLOGY_ADDR");
  const std::string pattern = self.variable("SLURM_TOPOLOGY_ADDR_PATTERN");
  auto switches = std::ranges::count(pattern.empty() ? address : pattern, '.');
  for (std::size_t end = 0; end < address.size(); ++end) {
    if (address[end] == '.' && --switches == 0) return address.substr(0, end);
  }
  return "";
}

/// From the first of these variables that holds a number.
std::optional<int> launcher_number(const Process& self, std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    const std::string text = self.variable(name);
    int value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && *end == 0 && value >= 0) return value;
  }
  return std::nullopt;
}

/// Every member's label, numbered in the order of first use.
std::vector<int> number(const std::vector<std::string>& labels) {
  std::map<std::string, int> known;
  std::vector<int> numbers;
  numbers.reserve(labels.size());
  for (const std::string& label : labels) {
    numbers.push_back(known.emplace(label, static_cast<int>(known.size())).first->second);
  }
  return numbers;
}

bool on_all(bool holds, const AllGather& all_gather) {
  return std::ranges::count(all_gather(holds ? "" : "no"), "no") == 0;
}

/// Each host reads its own copy of the cluster file, which may be stale.
void require_one_cluster(const cluster::Cluster* cluster, const AllGather& all_gather) {
  const std::vector<std::string> shapes = all_gather(
      cluster == nullptr ? "none"
                         : fmt::format("gpus_per_node {}, nics_per_node {} and nodes_per_switch {}",
                                       cluster->gpus_per_node, cluster->nics_per_node, cluster->nodes_per_switch));
  for (std::size_t member = 1; member < shapes.size(); ++member) {
    if (shapes[member] == shapes[0]) continue;
    throw InputError("the ranks have different clusters: rank 0 has {}, but rank {} has {}", shapes[0], member,
                     shapes[member]);
  }
}

/// This process's GPU in the cluster. If that cuts one host into nodes, it changes `nodes`.
RankLocation locate(const Process& self, const cluster::Cluster& cluster, std::vector<int>& nodes,
                    const AllGather& all_gather) {
  int node = nodes[self.member];
  auto place = static_cast<int>(std::count(nodes.begin(), nodes.begin() + self.member, node));
  // The launcher's numbers describe hosts, and not labels.
  if (!on_all(self.variable("CARAVAN_NODE").empty(), all_gather)) return location_in(cluster, node, place);

  // A subgroup may lie on one host of many, and then that host is a real node.
  const bool sees_all_hosts =
      std::ssize(nodes) == self.world_size || launcher_number(self, {"GROUP_WORLD_SIZE", "SLURM_NNODES"}) <= 1;
  if (std::ranges::max(nodes) == 0 && on_all(sees_all_hosts, all_gather)) {
    node = self.rank / cluster.gpus_per_node;
    nodes = number(all_gather(std::to_string(node)));
    return location_in(cluster, node, self.rank % cluster.gpus_per_node);
  }

  // The launcher's numbers hold in subgroups too. They count only if they tell hosts and ranks apart, since the ranks
  // of an mpirun within a Slurm job inherit those of its daemons.
  const int host = launcher_number(self, {"SLURM_NODEID", "GROUP_RANK"}).value_or(-1);
  const std::vector<std::string> hosts = all_gather(std::to_string(host));
  const int local_rank = launcher_number(self, {"LOCAL_RANK", "SLURM_LOCALID"}).value_or(-1);
  const std::vector<std::string> gpus = all_gather(local_rank < 0 ? "" : fmt::format("{} {}", node, local_rank));
  if (std::ranges::count(hosts, "-1") == 0 && number(hosts) == nodes) node = host;
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (!distinct.contains("") && distinct.size() == gpus.size()) place = local_rank;
  return location_in(cluster, node, place);
}

}  // namespace

Topology discover_topology(const Process& self, const cluster::Cluster* cluster, const AllGather& all_gather) {
  require_one_cluster(cluster, all_gather);
  const auto labels = [&](const char* name, const std::string& found) {
    const std::string given = self.variable(name);
    return number(all_gather(given.empty() ? found : "given " + given));
  };
  std::vector<int> nodes = labels("CARAVAN_NODE", self.host);
  std::string leaf = leaf_switch(self);
  std::string nic;
  if (cluster != nullptr) {
    const RankLocation location = locate(self, *cluster, nodes, all_gather);
    // A scheduler that names the real switch knows more than a file, which must assume that nodes are consecutive.
    if (leaf.empty()) leaf = std::to_string(location.group);
    if (cluster->nics_per_node > 0) nic = std::to_string(location.rail);
  }
  if (nic.empty() && std::ranges::max(nodes) > 0 && self.variable("CARAVAN_NIC").empty()) {
    static const std::string kNearest = nearest_nic();
    nic = kNearest;
  }

  const std::vector<int> groups = labels("CARAVAN_SWITCH", leaf);
  const std::vector<int> rails = labels("CARAVAN_NIC", nic);
  Topology topology(nodes.size());
  for (std::size_t i = 0; i < topology.size(); ++i) topology[i] = {nodes[i], groups[i], rails[i]};
  return topology;
}

void fail_together(const AllGather& all_gather, const std::function<void()>& work) {
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  const std::vector<std::string> failures = all_gather(failure);
  for (std::size_t member = 0; member < failures.size(); ++member) {
    if (!failures[member].empty()) throw InputError("on rank {}, {}", member, failures[member]);
  }
}

}  // namespace caravan::alltoall
