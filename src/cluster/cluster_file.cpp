#include "cluster/cluster_file.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fields.h"
#include "base/json_writer.h"
#include "base/presets.h"

namespace caravan::cluster {
namespace {

constexpr double kLeastShare = 1e-3;

Accelerator read_accelerator(const Field& table) {
  Accelerator device;
  device.name = printable(table["name"].text());
  device.kind = table["kind"].choice<DeviceKind>(device.kind);
  device.compute_capability = table["compute_capability"].number(0, 1000, 0);
  if (const Field month = table["introduced"]; month.present())
    device.introduced = Month::parse(month.text(), month.where());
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
  if (const Field rate = table["fp32_without_tf32"]; rate.present()) device.fp32_without_tf32 = rate.flop_rate();
  device.grouped_gemm = table["grouped_gemm"].flag(false);
  // On a CPU the trainer multiplies bf16 values in fp32.
  if (device.kind == DeviceKind::Cpu && device.peak.contains(Precision::Fp32))
    device.peak.emplace(Precision::Bf16, device.peak.at(Precision::Fp32));
  const Field gemm = table["gemm"];
  device.gemm = {.efficiency = gemm["efficiency"].number(kLeastShare, 1, device.gemm.efficiency),
                 .fill = gemm["fill"].number(0, 1e12, 0),
                 .edge = gemm["edge"].number(0, 1e9, 0),
                 .depth = gemm["depth"].number(0, 1e9, 0),
                 .sustained = gemm["sustained"].number(kLeastShare, 1.5, device.gemm.sustained),
                 .fp8 = gemm["fp8"].number(kLeastShare, 1.5, device.gemm.fp8),
                 .nvfp4 = gemm["nvfp4"].number(kLeastShare, 1.5, device.gemm.nvfp4)};
  const Field attention = table["attention"];
  device.attention = {.efficiency = attention["efficiency"].number(kLeastShare, 1, device.attention.efficiency),
                      .half_length = attention["half_length"].number(0, 1e9, 0),
                      .softmax_width = attention["softmax_width"].number(0, 1e4, 0),
                      .portable = attention["portable"].number(kLeastShare, 1, 1)};
  device.host_link = table["host_link"].bandwidth(device.host_link);
  device.host_speed = table["host_speed"].number(kLeastShare, 1e3, 1);
  device.backed = table["backed"].flag(false);
  table.refuse_unknown_keys();
  if (device.peak.empty()) throw InputError("{} must give the rate of at least one precision", table["peak"].where());
  return device;
}

int read_span(const Field& span, int gpus_per_node) {
  return span.is_text() && to_lower(span.text()) == "node" ? gpus_per_node
                                                           : static_cast<int>(span.integer({2, kMaxGpus}, kMaxGpus));
}

/// `inner` is the level inside this one, if there is one.
Link read_link(const Field& table, const std::string& name, int gpus_per_node, const Link* inner) {
  Link link{.name = printable(name), .kind = table["kind"].choice<LinkKind>()};
  link.span = read_span(table["span"], gpus_per_node);
  if (link.kind == LinkKind::Mesh && link.span == kMaxGpus) table["span"].refuse("a mesh needs one");
  // An upper level of switches carries what the NICs inject, so it may leave out all but its taper.
  const bool uplink = inner != nullptr && inner->kind == LinkKind::Network && !table["bandwidth"].present();
  const double ports = table["ports"].number(1e-3, 1e6, gpus_per_node);
  link.bandwidth = (uplink ? inner->bandwidth : table["bandwidth"].bandwidth() * ports / gpus_per_node) *
                   table["taper"].number(kLeastShare, 1, 1);
  link.efficiency = table["efficiency"].number(kLeastShare, 1, uplink ? inner->efficiency : 1);
  link.latency = table["latency"].seconds(uplink ? inner->latency : Seconds(0));
  link.gap = table["gap"].seconds(uplink ? inner->gap : link.latency / 10);
  link.busy = table["busy"].number(0, 1, uplink ? inner->busy : 0);
  link.point_to_point = table["point_to_point"].number(kLeastShare, 1, uplink ? inner->point_to_point : 1);
  link.gpu_initiated = table["gpu_initiated"].flag(uplink && inner->gpu_initiated);
  return link;
}

std::vector<Link> read_links(const Field& table, int gpus, int gpus_per_node) {
  std::vector<Link> links;
  constexpr std::size_t kMaxLevels = 16;
  if (table.keys().size() > kMaxLevels) table.refuse(fmt::format("may hold at most {} levels", kMaxLevels));
  std::vector<std::string> names = table.keys();
  std::ranges::sort(names, {}, [&](const std::string& name) { return read_span(table[name]["span"], gpus_per_node); });
  for (const std::string& name : names) {
    links.push_back(read_link(table[name], name, gpus_per_node, links.empty() ? nullptr : &links.back()));
  }
  table.refuse_unknown_keys();
  std::erase_if(links, [](const Link& link) { return link.span == 1; });  // a node of one GPU has no link inside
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

/// The ports of the innermost network level; 0 if the file does not count them.
int count_nics(const Field& table, const std::vector<Link>& links) {
  const auto network = std::ranges::find(links, LinkKind::Network, &Link::kind);
  if (network == links.end()) return 0;
  return static_cast<int>(std::ceil(table[network->name]["ports"].number(0, 1e6, 0)));
}

struct Unit {
  std::string_view name;
  double size;
  std::string_view base;
};
constexpr Unit kSize{"MiB", 1 << 20, "B"};
constexpr Unit kRate{"GB/s", 1e9, "B/s"};
constexpr Unit kTime{"us", 1e-6, "s"};
constexpr Unit kFlopRate{"TFLOP/s", 1e12, "FLOP/s"};

/// A JSON string is a TOML string too.
std::string toml_string(std::string_view text) { return Json(text).on_one_line(); }

Cluster read_cluster(const LayeredToml& layered) {
  const Field& file = layered.fields;
  Cluster cluster{.name = layered.name};
  cluster.gpus_per_node = static_cast<int>(file["gpus_per_node"].integer({1, kMaxGpus}, 1));
  cluster.gpus = static_cast<int>(file["gpus"].integer({1, kMaxGpus}, 0));
  cluster.host_memory = file["host_memory"].bytes(cluster.host_memory);
  if (cluster.host_memory < kMiB) file["host_memory"].refuse("must be at least 1 MiB; give a unit, as in \"512GiB\"");
  cluster.host_memory_bandwidth = file["host_memory_bandwidth"].bandwidth(cluster.host_memory_bandwidth);
  if (const Field rate = file["storage_bandwidth"]; rate.present()) cluster.storage_bandwidth = rate.bandwidth();
  cluster.straggling = file["straggling"].number(0, 1, 0);
  cluster.nics_per_node = static_cast<int>(file["nics_per_node"].integer({1, 1024}, 0));
  cluster.nodes_per_switch = static_cast<int>(file["nodes_per_switch"].integer({1, kMaxGpus}, 0));
  file.refuse_keys_but({"accelerator", "links"});
  cluster.accelerator = read_accelerator(with_base(file["accelerator"], "accelerators"));
  cluster.links = read_links(file["links"], cluster.gpus, cluster.gpus_per_node);
  if (cluster.nics_per_node == 0) cluster.nics_per_node = count_nics(file["links"], cluster.links);
  return cluster;
}

}  // namespace

Cluster parse_cluster(std::string_view text, const std::string& source) {
  return read_cluster(parse_layered_toml("clusters", text, source));
}

Cluster load_cluster(const std::string& argument) {
  return read_cluster(load_layered_toml("clusters", "cluster", argument));
}

Accelerator preset_accelerator(const std::string& name) {
  return read_accelerator(with_base(Field::parse_toml("base = " + toml_string(name), name), "accelerators"));
}

namespace {

class TomlWriter {
 public:
  explicit TomlWriter(Digits digits) : exact_(digits == Digits::Exact) {}

  std::string write(const Cluster& cluster) {
    number("version", kLayeredTomlVersion);
    word("name", cluster.name);
    if (cluster.gpus > 0) number("gpus", cluster.gpus);
    number("gpus_per_node", cluster.gpus_per_node);
    if (cluster.nics_per_node > 0) number("nics_per_node", cluster.nics_per_node);
    if (cluster.nodes_per_switch > 0) number("nodes_per_switch", cluster.nodes_per_switch);
    scaled("host_memory", cluster.host_memory, kSize);
    scaled("host_memory_bandwidth", cluster.host_memory_bandwidth, kRate);
    if (cluster.storage_bandwidth) scaled("storage_bandwidth", *cluster.storage_bandwidth, kRate);
    number("straggling", cluster.straggling);
    add(cluster.accelerator);
    for (const Link& link : cluster.links) add(link);
    return std::move(text_);
  }

 private:
  void section(std::string_view name) { text_ += fmt::format("\n[{}]\n", name); }
  void word(std::string_view key, std::string_view value) {
    text_ += fmt::format("{} = {}\n", key, toml_string(value));
  }
  void number(std::string_view key, double value) {
    text_ += exact_ ? fmt::format("{} = {}\n", key, value) : fmt::format("{} = {:.7g}\n", key, value);
  }
  void scaled(std::string_view key, auto quantity, const Unit& unit) {
    word(key, exact_ ? fmt::format("{} {}", quantity.value(), unit.base)
                     : fmt::format("{:.7g} {}", quantity.value() / unit.size, unit.name));
  }

  void add(const Accelerator& device) {
    section("accelerator");
    word("name", device.name);
    word("kind", name_of(device.kind));
    if (device.compute_capability > 0) number("compute_capability", device.compute_capability);
    if (device.introduced) word("introduced", device.introduced->text());
    scaled("memory", device.memory, kSize);
    scaled("runtime_overhead", device.runtime_overhead, kSize);
    scaled("memory_bandwidth", device.memory_bandwidth, kRate);
    number("memory_efficiency", device.memory_efficiency);
    scaled("launch", device.launch, kTime);
    scaled("host_link", device.host_link, kRate);
    number("host_speed", device.host_speed);
    text_ += fmt::format("backed = {}\n", device.backed);
    if (device.fp32_without_tf32) scaled("fp32_without_tf32", *device.fp32_without_tf32, kFlopRate);
    if (device.grouped_gemm) text_ += "grouped_gemm = true\n";
    section("accelerator.peak");
    for (const auto& [precision, rate] : device.peak) scaled(name_of(precision), rate, kFlopRate);
    section("accelerator.gemm");
    number("efficiency", device.gemm.efficiency);
    number("fill", device.gemm.fill);
    number("edge", device.gemm.edge);
    number("depth", device.gemm.depth);
    number("sustained", device.gemm.sustained);
    number("fp8", device.gemm.fp8);
    if (device.peak.contains(Precision::Nvfp4)) number("nvfp4", device.gemm.nvfp4);
    section("accelerator.attention");
    number("efficiency", device.attention.efficiency);
    number("half_length", device.attention.half_length);
    number("softmax_width", device.attention.softmax_width);
    number("portable", device.attention.portable);
  }

  void add(const Link& link) {
    section("links." + toml_string(link.name));
    word("kind", name_of(link.kind));
    if (link.span < kMaxGpus) number("span", link.span);
    scaled("bandwidth", link.bandwidth, kRate);
    number("efficiency", link.efficiency);
    scaled("latency", link.latency, kTime);
    scaled("gap", link.gap, kTime);
    if (link.busy > 0) number("busy", link.busy);
    number("point_to_point", link.point_to_point);
    if (link.gpu_initiated) text_ += "gpu_initiated = true\n";
  }

  bool exact_;
  std::string text_;
};

}  // namespace

std::string to_toml(const Cluster& cluster, Digits digits) { return TomlWriter(digits).write(cluster); }

}  // namespace caravan::cluster
