#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "calibrate/calibration.h"
#include "cluster/cluster_file.h"
#include "cost/offers/chips.h"

namespace caravan::calibrate {
namespace {

using cluster::Basis;
using offers::Chip;
using offers::ChipChoice;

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

cluster::Cluster usual_node(const Chip& chip) {
  cluster::Cluster cluster =
      cluster::parse_cluster(fmt::format("version = 1\nbase = '{}'\naccelerator.base = '{}'\n",
                                         chip.node.empty() ? "pcie-l40s" : chip.node, chip.preset),
                             chip.preset);
  cluster.links.front().bandwidth = chip.link.value_or(cluster.links.front().bandwidth);
  return cluster;
}

void mark_accelerator(Calibration& calibration, Basis basis, const std::string& source) {
  std::erase_if(calibration.origins, [](const auto& entry) { return entry.first.starts_with("accelerator"); });
  calibration.origins["accelerator"] = {Basis::Assumed, source};
  for (const char* const key : {"name", "kind", "memory", "memory_bandwidth", "peak"})
    calibration.origins[fmt::format("accelerator.{}", key)] = {basis, source};
}

Calibration from_base(const std::string& base) {
  Calibration calibration{.cluster = cluster::load_cluster(base), .origins = {{"", {Basis::Assumed, base}}}};
  mark_accelerator(calibration, Basis::Nominal, base);
  for (const char* const key : {"gpus", "gpus_per_node", "nics_per_node", "nodes_per_switch", "host_memory"})
    calibration.origins[key] = {Basis::Nominal, base};
  for (const cluster::Link& link : calibration.cluster.links) {
    for (const char* const key : {"kind", "span", "bandwidth"}) calibration.mark(link, key, {Basis::Nominal, base});
  }
  std::error_code ignored;
  if (std::filesystem::is_regular_file(base, ignored) && !is_read_once(base)) {
    for (const auto& [key, origin] : cluster::read_origins(read_text(base))) calibration.origins[key] = origin;
  }
  return calibration;
}

Calibration from_chip(const importers::Evidence& evidence, const Sighting& seen, ChipChoice choice) {
  const bool known = choice.chip != nullptr;
  if (!known) choice = chip_named(likeliest_gpu(evidence, !seen.name.empty()));
  const Chip& chip = *choice.chip;
  const std::string node = chip.node.empty() ? "a server on PCIe" : chip.node;
  Calibration calibration{.cluster = usual_node(chip), .origins = {{"", {Basis::Assumed, "as in " + node}}}};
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
  accelerator = usual_node(*choice.chip).accelerator;
  mark_accelerator(calibration, Basis::Nominal, fmt::format("{}, named in {}", choice.chip->preset, seen.source));
}

}  // namespace

Calibration choose_hardware(const importers::Evidence& evidence, const std::optional<std::string>& base) {
  const std::vector<Sighting> all = sightings(evidence);
  const Sighting seen = all.empty() ? Sighting() : all.front();
  const ChipChoice choice = chip_named(seen.name, seen.memory);
  Calibration calibration = base ? from_base(*base) : from_chip(evidence, seen, choice);
  if (base) reconcile(seen, choice, seen.memory.has_value(), calibration);
  if (seen.memory >= kMiB) {
    calibration.cluster.accelerator.memory = seen.memory.value_or(kMiB);
    calibration.origins["accelerator.memory"] = {Basis::Measured, seen.source};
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

}  // namespace caravan::calibrate
