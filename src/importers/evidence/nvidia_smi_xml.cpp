#include <algorithm>
#include <pugixml.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

using Node = pugi::xml_node;

/// Drivers rename elements, so the first of several paths that says something.
std::string text_at(Node node, std::initializer_list<const char*> paths) {
  for (const char* path : paths) {
    const std::string_view text = trim(node.first_element_by_path(path).child_value());
    if (!text.empty() && to_lower(text) != "n/a" && !contains(text, "deprecated")) return as_name(text);
  }
  return {};
}

template <typename... Paths>
std::optional<double> number_at(Node node, Paths... paths) {
  return reading(text_at(node, {paths...}));
}

/// Whether any says "Yes"; nothing if none answers.
std::optional<bool> any_yes(Node node, std::initializer_list<const char*> paths) {
  std::optional<bool> answer;
  for (const char* path : paths) {
    const std::string text = to_lower(text_at(node, {path}));
    if (text == "yes") return true;
    if (text == "no") answer = false;
  }
  return answer;
}

/// Before Ampere errors are totalled by bits, and since then they are listed by memory.
std::optional<std::int64_t> ecc_errors(Node counts, const char* total, std::string_view kind) {
  std::optional<double> sum = number_at(counts, total);
  if (sum) return large_count(sum);
  for (const Node count : counts.children()) {
    const std::optional<double> value = reading(count.child_value());
    if (value && contains(count.name(), kind)) sum = sum.value_or(0) + *value;
  }
  return large_count(sum);
}

std::optional<std::vector<std::string>> throttling(Node gpu) {
  Node list = gpu.child("clocks_event_reasons");
  if (list.empty()) list = gpu.child("clocks_throttle_reasons");
  constexpr std::string_view kStem = "_reason_";
  std::vector<std::string> reasons;
  bool answered = false;
  for (const Node reason : list.children()) {
    const std::string_view name = reason.name();
    const std::string state = to_lower(trim(reason.child_value()));
    answered = answered || state.ends_with("active");
    if (state == "active" && reasons.size() < kMostReasons && contains(name, kStem) && !name.ends_with("gpu_idle"))
      reasons.push_back(as_name(importers::logs::after(name, kStem)));
  }
  return answered ? std::optional(reasons) : std::nullopt;
}

void read_faults(Node gpu, Device& device) {
  const Node counts = gpu.first_element_by_path("ecc_errors/volatile");
  device.ecc_corrected = ecc_errors(counts, "single_bit/total", "_correctable");
  device.ecc_uncorrected = ecc_errors(counts, "double_bit/total", "_uncorrectable");
  device.repair_pending = any_yes(
      gpu, {"remapped_rows/remapped_row_pending", "retired_pages/pending_retirement", "retired_pages/pending_blacklist",
            "ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"});
  device.repair_failed = any_yes(gpu, {"remapped_rows/remapped_row_failure", "ecc_errors/unrepairable_memory",
                                       "ecc_errors/aggregate/sram_threshold_exceeded"});
  if (const auto action = text_at(gpu, {"gpu_recovery_action"}); to_lower(action) != "none")
    device.recovery_action = action;
  if (any_yes(gpu, {"gpu_reset_status/reset_required", "gpu_reset_status/drain_and_reset_recommended"}) == true)
    device.recovery_action = "Reset";
  for (const char* path : {"utilization/gpu_util", "temperature/gpu_temp", "product_name"}) {
    const std::string text = text_at(gpu, {path});
    if (contains(text, "is lost") || contains(text, "requires reset")) device.lost = text;
  }
}

Device read_gpu(Node gpu) {
  Device device;
  device.name = text_at(gpu, {"product_name"});
  device.uuid = text_at(gpu, {"uuid"});
  device.bus_id = as_name(gpu.attribute("id").value());
  device.utilization = scaled(number_at(gpu, "utilization/gpu_util"), 0.01);
  device.memory_used = in_bytes(number_at(gpu, "fb_memory_usage/used", "memory_usage/used"), kMiB);
  device.memory_total = in_bytes(number_at(gpu, "fb_memory_usage/total", "memory_usage/total"), kMiB);
  device.temperature_c = number_at(gpu, "temperature/gpu_temp");
  device.memory_temperature_c = number_at(gpu, "temperature/memory_temp");
  device.slowdown_temperature_c = number_at(gpu, "temperature/gpu_temp_slow_threshold");
  device.power_w = number_at(gpu, "gpu_power_readings/power_draw", "gpu_power_readings/average_power_draw",
                             "gpu_power_readings/instant_power_draw", "power_readings/power_draw");
  device.power_limit_w = number_at(gpu, "gpu_power_readings/current_power_limit", "gpu_power_readings/power_limit",
                                   "power_readings/enforced_power_limit", "power_readings/power_limit");
  device.clock_mhz = number_at(gpu, "clocks/sm_clock");
  device.most_clock_mhz = number_at(gpu, "max_clocks/sm_clock");
  device.throttling = throttling(gpu);
  const Node link = gpu.first_element_by_path("pci/pci_gpu_link_info");
  device.pcie_generation = small_count(number_at(link, "pcie_gen/current_link_gen"));
  device.pcie_width = small_count(number_at(link, "link_widths/current_link_width"));
  device.pcie_most_width = small_count(number_at(link, "link_widths/max_link_width"));
  for (const Node part : gpu.child("mig_devices").children("mig_device")) {
    device.mig_instances.push_back({small_count(number_at(part, "gpu_instance_id")).value_or(0),
                                    in_bytes(number_at(part, "fb_memory_usage/used"), kMiB),
                                    in_bytes(number_at(part, "fb_memory_usage/total"), kMiB)});
  }
  read_faults(gpu, device);
  return device;
}

void read_log(Node log, const std::string& file, DeviceSet& devices) {
  const std::string driver = text_at(log, {"driver_version", "kmd_version"});
  int index = 0;
  for (const Node gpu : log.children("gpu")) {
    Device device = read_gpu(gpu);
    if (device.mig_instances.size() > kMostInstances)
      throw InputError("{}: a GPU may have {} MIG instances at most", file, kMostInstances);
    device.index = index++;
    device.driver_version = driver;
    const std::string key = fmt::format("{} {} {}", device.index, device.bus_id, device.uuid);
    devices.update(key, std::move(device));
  }
}

/// One report's text. With --loop, or from several nodes, a file holds many.
class Report {
 public:
  bool empty() const { return text_.empty(); }

  void add(std::string_view line, const LineReader& lines) {
    if (text_.size() > kMaxTextBytes)
      throw InputError("{} is past the {} MiB that one report may have", lines.where(), kMaxTextBytes >> 20U);
    // The tree takes memory for each element, however short. A GPU has a few thousand.
    constexpr std::int64_t kMostParts = 2'000'000;
    parts_ += 1 + std::ranges::count(line, '<') + std::ranges::count(line, '=');
    if (parts_ > kMostParts)
      throw InputError("{} is past the {} lines and tags that one report may have", lines.where(), kMostParts);
    starts_.push_back(static_cast<std::ptrdiff_t>(text_.size()));
    places_.push_back(lines.where().substr(lines.name().size()));
    text_.append(line).push_back('\n');
  }

  void read(const std::string& file, DeviceSet& devices) const {
    pugi::xml_document document;
    const auto result = document.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
    if (result.status != pugi::status_ok) {
      const auto line = static_cast<std::size_t>(std::ranges::upper_bound(starts_, result.offset) - starts_.begin());
      throw InputError("{}{} is not well-formed XML: {}", file, places_.at(line - 1), result.description());
    }
    for (const Node log : document.children("nvidia_smi_log")) read_log(log, file, devices);
  }

 private:
  std::string text_;
  std::int64_t parts_ = 0;
  std::vector<std::ptrdiff_t> starts_;
  std::vector<std::string> places_;
};

bool claims(std::string_view line) { return contains(line, "<nvidia_smi_log") || contains(line, "DOCTYPE nvidia_smi"); }

void read(LineReader& lines, Evidence& evidence) {
  DeviceSet devices(lines);
  Report report;
  std::string label;
  bool open = false;
  while (const auto line = lines.next()) {
    if (note_lost(*line, devices)) continue;
    const std::size_t start = line->find("<nvidia_smi_log");
    open = open || start != std::string_view::npos || trim(*line).starts_with("<?xml");
    if (report.empty() && start == std::string_view::npos) continue;
    // Several nodes' lines may be mixed, and only their labels tell them apart.
    if (report.empty()) label = trim(line->substr(0, label_length(*line)));
    if (!trim(*line).starts_with(label)) {
      throw InputError("{} does not start with {}, as its report does; give each node's output in a file of its own",
                       lines.where(), quote(label));
    }
    report.add(report.empty() ? line->substr(start) : *line, lines);
    if (!contains(*line, "</nvidia_smi_log>")) continue;
    report.read(lines.name(), devices);
    report = {};
    open = false;
  }
  if (open) throw InputError("{} is the last line, and the report is cut off before </nvidia_smi_log>", lines.where());
  devices.move_to(evidence);
}

}  // namespace

Format nvidia_smi_xml() { return {"nvidia-smi -q -x", claims, read}; }

}  // namespace caravan::importers
