#include "cost/offers/machines.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>

#include "base/presets.h"
#include "cluster/cluster_file.h"

namespace caravan::offers {
namespace {

using cluster::Link;

/// No catalog says how many nodes are free.
constexpr int kMostNodes = 2048;

std::vector<std::pair<std::string, InstanceType>> load_types() {
  std::vector<std::pair<std::string, InstanceType>> types;
  for (const Field& entry : instance_facts()["instances"].items()) {
    InstanceType& type = types.emplace_back(entry["match"].text(), InstanceType()).second;
    if (entry["form"].present()) type.form = entry["form"].choice<Form>();
    if (entry["network"].present()) {
      type.network = Network{entry["network"].bandwidth(), entry["fabric"].choice<Fabric>(Fabric::Rdma)};
    }
    type.gpu = entry["gpu"].text("");
    type.gpus = static_cast<int>(entry["gpus"].integer({1, 64}, 0));
    type.priced_with_gpus = entry["priced_with_gpus"].flag(false);
  }
  return types;
}

/// Host memory only decides what can be offloaded, and each further machine costs a search. So it is rounded down to
/// one of a few sizes.
Bytes rounded_host_memory(const Hardware& hardware) {
  if (!hardware.host_memory) return 64 * kGiB * hardware.gpus;
  for (const int each : {192, 64, 12}) {
    if (*hardware.host_memory >= each * kGiB * hardware.gpus) return each * kGiB * hardware.gpus;
  }
  return 2 * kGiB * hardware.gpus;
}

void fit_node_link(const Hardware& hardware, Machine& machine) {
  std::vector<Link>& links = machine.cluster.links;
  if (hardware.gpus == 1) {
    links.erase(links.begin(), links.end() - 1);
    return;
  }
  Link& inner = links.front();
  inner.bandwidth = hardware.chip->link.value_or(inner.bandwidth);
  if (inner.span > hardware.gpus) machine.assumed.emplace_back("the nodes' rack is not stated: no NVLink between them");
  inner.span = hardware.gpus;
  // The preset's rate is that of the cables to seven peers.
  if (inner.kind == cluster::LinkKind::Mesh) inner.bandwidth = inner.bandwidth * std::min(hardware.gpus - 1, 7) / 7;
}

void fit_network(const Hardware& hardware, Machine& machine) {
  const Network network =
      hardware.network.value_or(Network{instance_facts()["slow_network"].bandwidth(), Fabric::Ethernet});
  Link& outer = machine.cluster.links.back();
  if (network.fabric == Fabric::Efa) outer = cluster::load_cluster("aws-p5").links.back();
  if (network.fabric == Fabric::Ethernet) {
    // Assumed, for TCP.
    outer.efficiency = 0.6;
    outer.latency = Seconds(50e-6);
    outer.gap = outer.latency / 10;
  }
  outer.bandwidth = network.bandwidth / hardware.gpus;
  outer.gpu_initiated = network.fabric == Fabric::InfiniBand;
  if (hardware.network) machine.fabric = network.fabric;
  machine.cluster.nics_per_node = 0;
  if (hardware.single_node) {
    machine.assumed.emplace_back("the provider lets single machines: one node at most");
  } else if (!hardware.network) {
    machine.assumed.push_back(
        fmt::format("the network is not stated: taken as {:g} Gb/s Ethernet a node", network.bandwidth.value() * 8e-9));
  }
}

Machine make_machine(const Hardware& hardware) {
  const Chip& chip = *hardware.chip;
  const std::string text = fmt::format("version = 1\nbase = '{}'\ngpus_per_node = {}\naccelerator.base = '{}'\n",
                                       chip.node.empty() ? "pcie-l40s" : chip.node, hardware.gpus, chip.preset);
  Machine machine{.chip = chip.preset,
                  .cluster = cluster::parse_cluster(text, "an offer of " + chip.preset),
                  .most_nodes = hardware.single_node ? 1 : kMostNodes,
                  .assumed = hardware.assumed};
  machine.cluster.name = fmt::format("{}x{}", hardware.gpus, chip.preset);
  machine.cluster.host_memory = hardware.host_memory.value_or(machine.cluster.host_memory);
  fit_node_link(hardware, machine);
  fit_network(hardware, machine);
  return machine;
}

}  // namespace

const Field& instance_facts() {
  static const Field facts = Field::parse_toml(find_preset("offers", "instances").value_or(""), "preset instances");
  return facts;
}

bool matches(const std::string& pattern, std::string_view name) {
  return fnmatch(pattern.c_str(), to_lower(name).c_str(), 0) == 0;
}

InstanceType instance_type(std::string_view name) {
  static const auto types = load_types();
  const std::string lower = to_lower(name);
  for (const auto& [pattern, known] : types) {
    if (pattern[0] != lower[0] || !matches(pattern, lower)) continue;
    InstanceType type = known;
    if (!type.gpu.empty() && type.gpus == 0) {
      type.gpus = static_cast<int>(std::clamp(std::strtol(&lower[lower.rfind('-') + 1], nullptr, 10), 0L, 1000L));
    }
    return type;
  }
  return {};
}

std::shared_ptr<const Machine> Machines::get(Hardware hardware) {
  hardware.host_memory = rounded_host_memory(hardware);
  if (hardware.single_node) hardware.network.reset();
  std::shared_ptr<const Machine>& machine = made_[hardware];
  if (!machine) machine = std::make_shared<const Machine>(make_machine(hardware));
  return machine;
}

}  // namespace caravan::offers
