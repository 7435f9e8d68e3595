#include "calibrate/calibration.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/least_rates.h"
#include "base/math.h"
#include "base/text.h"
#include "cluster/cluster_file.h"
#include "cost/offers/chips.h"

namespace caravan::calibrate {
namespace {

using cluster::Basis;
using cluster::Cluster;
using cluster::Link;
using cluster::LinkKind;
using offers::Chip;
using offers::ChipChoice;

// The GPU.

/// A GPU, as some file names it.
struct Sighting {
  std::string name;
  std::optional<Bytes> memory;
  std::string source;
};

std::vector<Sighting> sightings(const importers::Evidence& evidence) {
  std::vector<Sighting> all;
  const auto add = [&](const Sighting& one) {
    // Two names are enough for a warning, and each new one is compared with all.
    constexpr std::size_t kMostNames = 64;
    if (!one.name.empty() && all.size() < kMostNames && std::ranges::count(all, one.name, &Sighting::name) == 0)
      all.push_back(one);
  };
  for (const importers::Device& device : evidence.devices) add({device.name, device.memory_total, device.source});
  for (const auto& curve : evidence.collectives) add({curve.device, {}, curve.source});
  return all;
}

/// Drivers add words that sellers do not, as in "MI300X VF" and "GH200 120GB".
ChipChoice chip_named(std::string name, std::optional<Bytes> memory = {}) {
  // The A800 is an A100 with fewer NVLinks.
  if (const std::size_t at = name.find("A800"); at != std::string::npos) name[at + 1] = '1';
  while (true) {
    ChipChoice choice =
        offers::choose_chip(offers::parse_gpu_name(name), {}, memory ? std::vector{*memory} : std::vector<Bytes>{});
    const std::size_t space = name.rfind(' ');
    if (choice.chip != nullptr || space == std::string::npos) return choice;
    name.resize(space);
  }
}

/// Each generation has its own number of NVLinks.
std::string likeliest_gpu(const importers::Evidence& evidence, bool named) {
  if (evidence.node_topologies.empty()) return named ? "L40S" : "H100 SXM";
  const importers::NodeTopology& node = evidence.node_topologies.front();
  if (node.gpus == 1 || node.nvlinks > 12) return "H100 SXM";
  if (node.nvlink_group < node.gpus) return "L40S";
  return node.nvlinks > 6 ? "A100 SXM 80GB" : "V100 SXM2 32GB";
}

cluster::Cluster standard_node(const Chip& chip) {
  cluster::Cluster cluster =
      cluster::parse_cluster(fmt::format("version = 1\nbase = '{}'\naccelerator.base = '{}'\n",
                                         chip.node.empty() ? "pcie-l40s" : chip.node, chip.preset),
                             chip.preset);
  cluster.links.front().bandwidth = chip.link.value_or(cluster.links.front().bandwidth);
  return cluster;
}

void mark_accelerator(Calibration& calibration, Basis basis, const std::string& source) {
  std::erase_if(calibration.provenances, [](const auto& entry) { return entry.first.starts_with("accelerator"); });
  calibration.provenances["accelerator"] = {Basis::Assumed, source};
  for (const char* const key : {"name", "kind", "memory", "memory_bandwidth", "peak"})
    calibration.provenances[fmt::format("accelerator.{}", key)] = {basis, source};
}

Calibration from_base(const std::string& base) {
  Calibration calibration{.cluster = cluster::load_cluster(base), .provenances = {{"", {Basis::Assumed, base}}}};
  mark_accelerator(calibration, Basis::Nominal, base);
  for (const char* const key : {"gpus", "gpus_per_node", "nics_per_node", "nodes_per_switch", "host_memory"})
    calibration.provenances[key] = {Basis::Nominal, base};
  for (const cluster::Link& link : calibration.cluster.links) {
    for (const char* const key : {"kind", "span", "bandwidth"}) calibration.mark(link, key, {Basis::Nominal, base});
  }
  std::error_code ignored;
  if (std::filesystem::is_regular_file(base, ignored) && !is_read_once(base)) {
    for (const auto& [key, provenance] : cluster::read_provenance(read_text(base)))
      calibration.provenances[key] = provenance;
  }
  return calibration;
}

Calibration from_chip(const importers::Evidence& evidence, const Sighting& seen, ChipChoice choice) {
  const bool known = choice.chip != nullptr;
  if (!known) choice = chip_named(likeliest_gpu(evidence, !seen.name.empty()));
  const Chip& chip = *choice.chip;
  const std::string node = chip.node.empty() ? "a server on PCIe" : chip.node;
  Calibration calibration{.cluster = standard_node(chip), .provenances = {{"", {Basis::Assumed, "as in " + node}}}};
  if (known) {
    mark_accelerator(calibration, Basis::Nominal, fmt::format("{}, named in {}", chip.preset, seen.source));
    if (!choice.assumed.empty()) calibration.notes.push_back(choice.assumed);
  } else {
    const std::string why = seen.name.empty() ? "no file names the GPU" : "no preset fits " + quote(seen.name);
    mark_accelerator(calibration, Basis::Assumed, fmt::format("{}, since {}", chip.preset, why));
    calibration.cluster.accelerator.backed = false;
    calibration.notes.push_back(
        fmt::format("{}: its speed is assumed to be that of the {}. Give --cluster to choose", why, chip.title));
  }
  calibration.notes.push_back(fmt::format("what no file shows is assumed to be as in {}", node));
  return calibration;
}

/// The driver's own listing outranks the base. A benchmark's log may be from elsewhere.
void reconcile(const Sighting& seen, const ChipChoice& choice, bool listed, Calibration& calibration) {
  cluster::Accelerator& accelerator = calibration.cluster.accelerator;
  const Chip* const own = chip_named(accelerator.name).chip;
  if (seen.name.empty() || own == nullptr || own == choice.chip) return;
  if (choice.chip != nullptr && own->names == choice.chip->names && !choice.assumed.empty()) return;
  const bool replace = listed && choice.chip != nullptr;
  calibration.notes.push_back(fmt::format("{} names {}, but the base has the {}, which is {}", seen.source,
                                          quote(seen.name), accelerator.name, replace ? "replaced" : "kept"));
  if (!replace) return;
  accelerator = standard_node(*choice.chip).accelerator;
  mark_accelerator(calibration, Basis::Nominal, fmt::format("{}, named in {}", choice.chip->preset, seen.source));
}

/// The base, with the GPU that the evidence names.
Calibration choose_hardware(const importers::Evidence& evidence, const std::optional<std::string>& base) {
  const std::vector<Sighting> all = sightings(evidence);
  const Sighting seen = all.empty() ? Sighting() : all.front();
  const ChipChoice choice = chip_named(seen.name, seen.memory);
  Calibration calibration = base ? from_base(*base) : from_chip(evidence, seen, choice);
  if (base) reconcile(seen, choice, seen.memory.has_value(), calibration);
  if (seen.memory >= kMiB) {
    calibration.cluster.accelerator.memory = seen.memory.value_or(kMiB);
    calibration.provenances["accelerator.memory"] = {Basis::Measured, seen.source};
  }
  const auto other = std::ranges::find_if(all, [&](const Sighting& one) {
    return one.name != seen.name && (choice.chip == nullptr || chip_named(one.name, seen.memory).chip != choice.chip);
  });
  if (other != all.end()) {
    calibration.notes.push_back(fmt::format("{} names {} and {} names {}: the files may be of different clusters",
                                            seen.source, quote(seen.name), other->source, quote(other->name)));
  }
  return calibration;
}

// The node, the network and the storage.

std::string key_of(const Link& link, std::string_view key) { return fmt::format("links.{}.{}", link.name, key); }

bool is_network(const Link& link) { return link.kind == LinkKind::Network; }

/// Adds a level of a plain server, under a name that is still free.
void add_plain_link(Calibration& calibration, LinkKind kind, int span) {
  std::vector<Link>& links = calibration.cluster.links;
  const Cluster plain = cluster::load_cluster("pcie-l40s");
  Link link = kind == LinkKind::Network ? plain.links.back() : plain.links.front();
  link.span = span;
  while (std::ranges::count(links, link.name, &Link::name) > 0) link.name += "-outer";
  for (const char* const key : {"kind", "span", "bandwidth", "efficiency", "latency", "gap", "point_to_point"})
    calibration.mark(link, key, {Basis::Assumed, "as in a server on PCIe"});
  links.insert(std::ranges::upper_bound(links, span, {}, &Link::span), link);
}

/// Makes sure that some level joins a node's GPUs, and that one joins the nodes.
void complete_links(Calibration& calibration) {
  Cluster& cluster = calibration.cluster;
  const int node = cluster.gpus_per_node;
  const auto joins_node = [&](const Link& link) { return !is_network(link) && link.span >= node; };
  if (node > 1 && std::ranges::none_of(cluster.links, joins_node)) add_plain_link(calibration, LinkKind::Direct, node);
  const int reach = cluster.links.empty() ? 1 : cluster.links.back().span;
  if (reach < (cluster.gpus == 0 ? cluster::kMaxGpus : cluster.gpus))
    add_plain_link(calibration, LinkKind::Network, cluster::kMaxGpus);
}

void resize_node(Calibration& calibration, int gpus, const cluster::Provenance& provenance) {
  Cluster& cluster = calibration.cluster;
  const int before = cluster.gpus_per_node;
  calibration.provenances["gpus_per_node"] = provenance;
  if (gpus == before) return;
  std::erase_if(cluster.links, [&](const Link& link) {
    return link.span == before ? gpus == 1 : (link.span < before) != (link.span < gpus) || link.span == gpus;
  });
  for (Link& link : cluster.links) {
    if (link.span != before) continue;
    if (link.kind == LinkKind::Mesh) link.bandwidth = link.bandwidth * (std::min(gpus, before) - 1) / (before - 1);
    link.span = gpus;
    calibration.mark(link, "span", provenance);
  }
  if (cluster.gpus > 0) cluster.gpus = std::min(ceil_div(cluster.gpus, before), cluster::kMaxGpus / gpus) * gpus;
  cluster.gpus_per_node = gpus;
  cluster.nics_per_node = std::min(cluster.nics_per_node, gpus);
}

/// The most GPUs that the files show in one node.
struct NodeSize {
  int gpus = 0;
  cluster::Provenance provenance;
  /// Whether some file lists a whole node. One GPU alone is what a container, a small job or `nvidia-smi -i` shows.
  bool whole = false;

  void see(int count, Basis basis, const std::string& source) {
    if (count <= gpus) return;
    gpus = count;
    provenance = {basis, source};
  }
};

NodeSize listed_size(const importers::Evidence& evidence) {
  NodeSize size;
  for (const importers::NodeTopology& node : evidence.node_topologies) {
    size.see(node.gpus, Basis::Measured, node.source);
    size.whole = size.whole || node.gpus > 1;
  }
  std::map<std::pair<std::string, std::string>, std::set<int>> listed;
  for (const importers::Device& device : evidence.devices) listed[{device.source, device.host}].insert(device.index);
  for (const auto& [place, indices] : listed) {
    const auto count = static_cast<int>(indices.size());
    size.see(count, Basis::Measured, place.first);
    size.whole = size.whole || (count > 1 && *indices.rbegin() < count);
  }
  return size;
}

/// Only a listing of a whole node can shrink a base's node. A benchmark may have used only some of its GPUs.
void size_node(const importers::Evidence& evidence, bool has_base, Calibration& calibration) {
  NodeSize size = listed_size(evidence);
  for (const auto& curve : evidence.collectives) {
    if (curve.nodes > 0 && (!size.whole || !curve.device.empty()))
      size.see(ceil_div(curve.ranks, curve.nodes), Basis::Assumed, "the ranks on a node in " + curve.source);
  }
  for (const importers::Evidence::SplitJob& job : evidence.split_jobs)
    size.see(ceil_div(job.ranks, job.nodes), Basis::Assumed, "the ranks on a node in " + job.source);
  const int own = calibration.cluster.gpus_per_node;
  if (size.gpus == 0 || (has_base && size.provenance.basis == Basis::Assumed && size.gpus == own)) return;
  if (has_base && !size.whole && size.gpus < own) {
    calibration.notes.push_back(
        fmt::format("the files show {} of the base's {} GPUs a node; the others are taken to "
                    "have links as fast. If a node has only {}, leave out --cluster",
                    size.gpus, own, size.gpus));
    return;
  }
  resize_node(calibration, size.gpus, size.provenance);
}

/// Of one NVLink in one direction, from NVIDIA's data sheets.
Bandwidth nvlink_rate(const std::string& gpu) {
  if (gpu.starts_with('B') || gpu.starts_with("GB")) return Bandwidth(50e9);
  return Bandwidth(gpu.starts_with("RTX") || gpu == "A40" ? 14e9 : 25e9);
}

void apply_nvlinks(const importers::NodeTopology& node, Calibration& calibration) {
  Cluster& cluster = calibration.cluster;
  if (node.gpus == 1 || node.gpus != cluster.gpus_per_node) return;
  const auto own = std::ranges::find(cluster.links, "nvlink", &Link::name);
  Link link = own != cluster.links.end() ? *own : cluster::load_cluster("dgx-a100-80g").links.front();
  std::erase_if(cluster.links, [&](const Link& other) {
    return other.name == "nvlink" || (!is_network(other) && other.span <= node.nvlink_group);
  });
  if (node.nvlink_group == 1) return;
  const bool rack =
      node.nvlink_group == node.gpus && link.span > node.gpus && cluster.accelerator.name.starts_with("GB");
  if (!rack) link.span = node.nvlink_group;
  link.kind = node.mesh ? LinkKind::Mesh : LinkKind::Direct;
  calibration.mark(link, "kind", {Basis::Nominal, node.source});
  if (!rack) calibration.mark(link, "span", {Basis::Nominal, node.source});
  if (calibration.basis_of(link, "bandwidth") != Basis::Measured) {
    const Bandwidth each = nvlink_rate(cluster.accelerator.name);
    link.bandwidth = each * node.nvlinks;
    calibration.mark(
        link, "bandwidth",
        {Basis::Nominal, fmt::format("{} of {} in {}", counted(node.nvlinks, "link"), to_string(each), node.source)});
  }
  cluster.links.insert(std::ranges::upper_bound(cluster.links, link.span, {}, &Link::span), link);
}

/// NICs beyond one for each GPU serve storage or management.
void apply_nics(const importers::NodeTopology& node, Calibration& calibration) {
  Cluster& cluster = calibration.cluster;
  if (node.nics == 0 || node.gpus != cluster.gpus_per_node) return;
  const int before = cluster.nics_per_node > 0 ? cluster.nics_per_node : cluster.gpus_per_node;
  cluster.nics_per_node = std::min(node.nics, node.gpus);
  calibration.provenances["nics_per_node"] = {Basis::Nominal, node.source};
  for (Link& link : cluster.links) {
    if (!is_network(link) || cluster.nics_per_node == before) continue;
    if (calibration.basis_of(link, "efficiency") == Basis::Measured) continue;
    const Bandwidth port = link.bandwidth * cluster.gpus_per_node / before;
    link.bandwidth = port * cluster.nics_per_node / cluster.gpus_per_node;
    calibration.mark(link, "bandwidth",
                     {Basis::Assumed, fmt::format("{} in {}, at {} each", counted(cluster.nics_per_node, "NIC"),
                                                  node.source, to_string(port))});
  }
}

void apply_switches(const importers::SwitchTopology& topology, Calibration& calibration) {
  Cluster& cluster = calibration.cluster;
  const auto gpus_of = [&](int nodes) {
    return std::min(nodes, cluster::kMaxGpus / cluster.gpus_per_node) * cluster.gpus_per_node;
  };
  const cluster::Provenance provenance{Basis::Nominal, topology.source};
  cluster.gpus = gpus_of(topology.nodes);
  cluster.nodes_per_switch = topology.nodes_per_group;
  calibration.provenances["gpus"] = calibration.provenances["nodes_per_switch"] = provenance;
  // Where NVLink leaves the node, a block is one NVLink domain.
  const int block = gpus_of(topology.nodes_per_group);
  const auto rack = std::ranges::upper_bound(cluster.links, cluster.gpus_per_node, {}, &Link::span);
  if (topology.blocks && cluster.links.end() - rack > 1 && !is_network(*rack) && block > cluster.gpus_per_node &&
      block < rack[1].span) {
    rack->span = block;
    calibration.mark(*rack, "span", provenance);
  }
  if (topology.groups > 1) {
    calibration.notes.push_back(
        fmt::format("{} does not show oversubscription; a test that spans switches does", topology.source));
  }
}

void admit_tests(const importers::Evidence& evidence, Calibration& calibration) {
  Cluster& cluster = calibration.cluster;
  for (const auto& curve : evidence.collectives) {
    if (cluster.gpus == 0 || curve.nodes <= ceil_div(cluster.gpus, cluster.gpus_per_node)) continue;
    calibration.notes.push_back(fmt::format("{} ran on more than the cluster's {}, so that limit is lifted",
                                            curve.source, counted(cluster.gpus, "GPU")));
    cluster.gpus = 0;
  }
}

void apply_storage(const importers::Evidence& evidence, Calibration& calibration) {
  if (evidence.storage.empty()) return;
  const auto& best = *std::ranges::max_element(evidence.storage, {}, [](const auto& rates) {
    return std::pair(rates.read.has_value(), rates.read ? rates.read : rates.write);
  });
  calibration.cluster.storage_bandwidth = best.read ? best.read : best.write;
  calibration.provenances["storage_bandwidth"] = {Basis::Measured, best.source};
  calibration.notes.push_back(
      fmt::format("the {} rate in {} is taken for the whole job; run fio on many clients at "
                  "once if the storage scales",
                  best.read ? "read" : "write", best.source));
}

void refuse_absurd_rates(const Calibration& calibration) {
  constexpr Bandwidth kMost(1e18);
  const auto check = [&](const std::string& key, Bandwidth rate) {
    const auto provenance = calibration.provenances.find(key);
    if (provenance == calibration.provenances.end() || (kLeastBandwidth <= rate && rate <= kMost)) return;
    throw InputError("{} comes to {} ({}), which no working cluster has; run the benchmark again", key, to_string(rate),
                     printable(provenance->second.source));
  };
  for (const Link& link : calibration.cluster.links) check(key_of(link, "bandwidth"), link.bandwidth);
  if (const auto rate = calibration.cluster.storage_bandwidth) check("storage_bandwidth", *rate);
}

}  // namespace

void Calibration::mark(const Link& link, std::string_view key, cluster::Provenance provenance) {
  provenances[key_of(link, key)] = std::move(provenance);
}

Basis Calibration::basis_of(const Link& link, std::string_view key) const {
  const auto found = provenances.find(key_of(link, key));
  return found == provenances.end() ? Basis::Assumed : found->second.basis;
}

std::string Calibration::text() const { return cluster::with_provenance(cluster::to_toml(cluster), provenances); }

Calibration calibrate(const importers::Evidence& evidence, const std::optional<std::string>& base) {
  Calibration calibration = choose_hardware(evidence, base);
  for (const importers::Check& verdict : evidence.verdicts) {
    if (verdict.status == importers::Status::Fail && verdict.layer != importers::Layer::Hardware &&
        verdict.layer != importers::Layer::Training)
      calibration.notes.push_back(fmt::format("left out of the fit: {}", verdict.detail));
  }
  size_node(evidence, base.has_value(), calibration);
  if (!evidence.node_topologies.empty()) {
    // A job runs at the pace of its worst node.
    const importers::NodeTopology& node =
        *std::ranges::min_element(evidence.node_topologies, {},
                                  [](const importers::NodeTopology& one) { return std::pair(-one.gpus, one.nvlinks); });
    apply_nvlinks(node, calibration);
    apply_nics(node, calibration);
  }
  if (!evidence.switch_topologies.empty())
    apply_switches(*std::ranges::max_element(evidence.switch_topologies, {}, &importers::SwitchTopology::nodes),
                   calibration);
  admit_tests(evidence, calibration);
  complete_links(calibration);
  apply_storage(evidence, calibration);
  fit_links(evidence, calibration);
  refuse_absurd_rates(calibration);
  return calibration;
}

}  // namespace caravan::calibrate
