#include "cluster/cluster_file.h"

#include <algorithm>
#include <filesystem>

#include "base/fields.h"
#include "base/files.h"
#include "base/json_writer.h"
#include "base/presets.h"

namespace caravan::cluster {
namespace {

constexpr double kLeastShare = 1e-3;

/// Lays a table over the preset that its `base` names, and that one over its own base in turn.
Field with_base(const Field& table, std::string_view kind) {
  const Field base = table["base"];
  if (!base.present()) return table;
  const auto text = find_preset(kind, base.text());
  if (!text) base.refuse("there is no such preset" + preset_hint(kind, base.text()));
  Field merged = table.over(with_base(Field::parse_toml(*text, "preset " + base.text()), kind));
  merged["base"];  // a known key of the merged table too
  return merged;
}

Accelerator read_accelerator(const Field& table) {
  Accelerator device;
  device.name = printable(table["name"].text());
  device.kind = table["kind"].choice<DeviceKind>(device.kind);
  device.memory = table["memory"].bytes();
  if (device.memory < kMiB) table["memory"].refuse("must be at least 1 MiB; give a unit, as in \"80GiB\"");
  device.runtime_overhead = table["runtime_overhead"].bytes(device.runtime_overhead);
  device.memory_bandwidth = table["memory_bandwidth"].bandwidth();
  device.memory_efficiency = table["memory_efficiency"].number(kLeastShare, 1, device.memory_efficiency);
  device.launch = table["launch"].seconds(device.launch);
  for (const Precision precision : all_values<Precision>()) {
    const Field rate = table["peak"][name_of(precision)];
    if (rate.present()) device.peak[precision] = rate.flop_rate();
  }
  const Field gemm = table["gemm"];
  device.gemm = {.efficiency = gemm["efficiency"].number(kLeastShare, 1, device.gemm.efficiency),
                 .fill = gemm["fill"].number(0, 1e12, 0),
                 .edge = gemm["edge"].number(0, 1e9, 0),
                 .depth = gemm["depth"].number(0, 1e9, 0)};
  device.attention_efficiency = table["attention"]["efficiency"].number(kLeastShare, 1, device.attention_efficiency);
  device.attention_half_length = table["attention"]["half_length"].number(0, 1e9, 0);
  table.refuse_unknown_keys();
  if (device.peak.empty()) throw InputError("{} must give the rate of at least one precision", table["peak"].where());
  return device;
}

std::vector<Link> read_links(const Field& table, int gpus) {
  std::vector<Link> links;
  constexpr std::size_t kMaxLevels = 16;
  if (table.keys().size() > kMaxLevels) table.refuse(fmt::format("may hold at most {} levels", kMaxLevels));
  for (const std::string& name : table.keys()) {
    const Field link = table[name];
    links.push_back({.name = printable(name),
                     .kind = link["kind"].choice<LinkKind>(),
                     .span = static_cast<int>(link["span"].integer({2, kMaxGpus}, kMaxGpus)),
                     .bandwidth = link["bandwidth"].bandwidth(),
                     .efficiency = link["efficiency"].number(kLeastShare, 1, 1),
                     .latency = link["latency"].seconds(Seconds(0))});
  }
  table.refuse_unknown_keys();
  std::sort(links.begin(), links.end(), [](const Link& a, const Link& b) { return a.span < b.span; });
  for (std::size_t i = 1; i < links.size(); ++i) {
    if (links[i].span > links[i - 1].span) continue;
    throw InputError("{}: {} and {} have the same span, but each level must join more GPUs than the one inside it",
                     table.where(), quote(links[i - 1].name), quote(links[i].name));
  }
  const int reach = links.empty() ? 1 : links.back().span;
  if (reach < (gpus == 0 ? kMaxGpus : gpus)) {
    throw InputError("{} join only {}: add a link without a span, or set gpus = {}", table.where(),
                     counted(reach, "GPU"), reach);
  }
  return links;
}

/// A JSON string is a TOML string too.
std::string toml_string(std::string_view text) { return Json(text).on_one_line(); }

}  // namespace

Cluster parse_cluster(std::string_view text, const std::string& source) {
  const Field written = Field::parse_toml(text, source);
  const Field version = written["version"];
  if (!version.present()) throw InputError("{} must start with version = {}", source, kFormatVersion);
  if (version.integer({1, 1'000'000}) > kFormatVersion) {
    version.refuse(fmt::format("this Caravan reads versions up to {}", kFormatVersion));
  }

  const Field file = with_base(written, "clusters");
  Cluster cluster;
  cluster.name = printable(file["name"].text(std::filesystem::path(source).stem().string()));
  cluster.gpus_per_node = static_cast<int>(file["gpus_per_node"].integer({1, kMaxGpus}, 1));
  cluster.gpus = static_cast<int>(file["gpus"].integer({1, kMaxGpus}, 0));
  file.refuse_keys_but({"version", "accelerator", "links"});
  cluster.accelerator = read_accelerator(with_base(file["accelerator"], "accelerators"));
  cluster.links = read_links(file["links"], cluster.gpus);
  return cluster;
}

Cluster load_cluster(const std::string& argument) {
  std::error_code ignored;
  const auto preset = find_preset("clusters", argument);
  const bool is_file = std::filesystem::exists(argument, ignored) && !std::filesystem::is_directory(argument, ignored);
  if (is_file) return parse_cluster(read_text(argument), argument);
  if (!preset)
    throw InputError("cluster {}: no such file or preset{}", quote(argument), preset_hint("clusters", argument));
  Cluster cluster = parse_cluster(*preset, "preset " + argument);
  cluster.name = to_lower(argument);
  return cluster;
}

std::string to_toml(const Cluster& cluster) {
  std::string text;
  const auto section = [&](std::string_view name) { text += fmt::format("\n[{}]\n", name); };
  const auto word = [&](std::string_view key, std::string_view value) {
    text += fmt::format("{} = {}\n", key, toml_string(value));
  };
  const auto number = [&](std::string_view key, double value) { text += fmt::format("{} = {:.7g}\n", key, value); };
  const auto scaled = [&](std::string_view key, double value, std::string_view unit) {
    word(key, fmt::format("{:.7g} {}", value, unit));
  };

  number("version", kFormatVersion);
  word("name", cluster.name);
  if (cluster.gpus > 0) number("gpus", cluster.gpus);
  number("gpus_per_node", cluster.gpus_per_node);

  const Accelerator& device = cluster.accelerator;
  section("accelerator");
  word("name", device.name);
  word("kind", name_of(device.kind));
  scaled("memory", device.memory / kMiB, "MiB");
  scaled("runtime_overhead", device.runtime_overhead / kMiB, "MiB");
  scaled("memory_bandwidth", device.memory_bandwidth.value() / 1e9, "GB/s");
  number("memory_efficiency", device.memory_efficiency);
  scaled("launch", device.launch.value() * 1e6, "us");
  section("accelerator.peak");
  for (const auto& [precision, rate] : device.peak) scaled(name_of(precision), rate.value() / 1e12, "TFLOP/s");
  section("accelerator.gemm");
  number("efficiency", device.gemm.efficiency);
  number("fill", device.gemm.fill);
  number("edge", device.gemm.edge);
  number("depth", device.gemm.depth);
  section("accelerator.attention");
  number("efficiency", device.attention_efficiency);
  number("half_length", device.attention_half_length);

  for (const Link& link : cluster.links) {
    section("links." + toml_string(link.name));
    word("kind", name_of(link.kind));
    if (link.span < kMaxGpus) number("span", link.span);
    scaled("bandwidth", link.bandwidth.value() / 1e9, "GB/s");
    number("efficiency", link.efficiency);
    scaled("latency", link.latency.value() * 1e6, "us");
  }
  return text;
}

}  // namespace caravan::cluster
