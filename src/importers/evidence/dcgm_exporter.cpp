#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

constexpr std::string_view kPrefix = "DCGM_FI_";

/// A line of Prometheus's text format.
struct Sample {
  std::string_view metric;
  std::map<std::string, std::string> labels;
  std::optional<double> value;
};

/// DCGM says "no value" with the top 16 codes of 32 or 64 bits, or with 2^47 and a little in a double.
bool is_blank(double value) {
  const auto within_16_of = [&](double first) { return value >= first && value < first + 16; };
  return within_16_of(0x7ffffff0) || within_16_of(0x1p47);
}

std::optional<Sample> parse(std::string_view line) {
  Sample sample;
  std::size_t at = line.find_first_of("{ \t");
  if (at == std::string_view::npos) return std::nullopt;
  sample.metric = line.substr(kPrefix.size(), at - kPrefix.size());
  if (line[at] == '{') {
    while ((at = line.find_first_not_of(", ", at + 1)) < line.size() && line[at] != '}') {
      const std::size_t equals = line.find("=\"", at);
      if (equals == std::string_view::npos) return std::nullopt;
      std::string& value = sample.labels[to_lower(line.substr(at, equals - at))];
      for (at = equals + 2; at < line.size() && line[at] != '"'; ++at) {
        const bool escaped = line[at] == '\\' && at + 1 < line.size();
        if (escaped) ++at;
        value += escaped && line[at] == 'n' ? '\n' : line[at];
      }
      value = as_name(value);
    }
    if (at >= line.size()) return std::nullopt;
  }
  const std::string_view value = trim(line.substr(at + 1));
  if (value.empty()) return std::nullopt;
  // The format has no groups of digits, so a comma is a decimal mark.
  std::string figure(value);
  std::ranges::replace(figure, ',', '.');
  if (std::ranges::count(figure, '.') > 1) return std::nullopt;
  sample.value = reading(figure);
  if (sample.value && is_blank(*sample.value)) sample.value.reset();
  return sample;
}

/// The exporter gives no total unless asked, so it is the sum of these.
struct Framebuffer {
  std::optional<double> used, free, reserved, total;

  bool take(const Sample& sample) {
    if (!sample.metric.starts_with("DEV_FB_")) return false;
    if (sample.metric == "DEV_FB_USED") used = sample.value;
    if (sample.metric == "DEV_FB_FREE") free = sample.value;
    if (sample.metric == "DEV_FB_RESERVED") reserved = sample.value;
    if (sample.metric == "DEV_FB_TOTAL") total = sample.value;
    return true;
  }

  std::optional<Bytes> size() const {
    return in_bytes(!total && used && free ? *used + *free + reserved.value_or(0) : total, kMiB);
  }
};

void take(std::string_view metric, double value, Device& device) {
  if (metric == "DEV_GPU_UTIL") device.utilization = value / 100;
  if (metric == "PROF_PIPE_TENSOR_ACTIVE") device.tensor_activity = value;
  if (metric == "DEV_GPU_TEMP") device.temperature_c = value;
  // Memory without a sensor reads 0.
  if (metric == "DEV_MEMORY_TEMP" && value > 0) device.memory_temperature_c = value;
  if (metric == "DEV_SLOWDOWN_TEMP" && value > 0) device.slowdown_temperature_c = value;
  if (metric == "DEV_POWER_USAGE") device.power_w = value;
  if (metric == "DEV_ENFORCED_POWER_LIMIT" || metric == "DEV_POWER_MGMT_LIMIT") device.power_limit_w = value;
  if (metric == "DEV_TOTAL_ENERGY_CONSUMPTION") device.energy_j = value / 1e3;
  if (metric == "DEV_SM_CLOCK") device.clock_mhz = value;
  if (metric == "DEV_MAX_SM_CLOCK") device.most_clock_mhz = value;
  if (metric == "DEV_CLOCK_THROTTLE_REASONS" || metric == "DEV_CLOCKS_EVENT_REASONS")
    device.throttling = throttling_of(static_cast<std::uint64_t>(large_count(value).value_or(0)));
  if (metric == "DEV_ECC_SBE_VOL_TOTAL") device.ecc_corrected = large_count(value);
  if (metric == "DEV_ECC_DBE_VOL_TOTAL") device.ecc_uncorrected = large_count(value);
  if (metric == "DEV_ROW_REMAP_PENDING" || metric == "DEV_RETIRED_PENDING")
    device.repair_pending = device.repair_pending.value_or(false) || value > 0;
  if (metric == "DEV_ROW_REMAP_FAILURE") device.repair_failed = value > 0;
  if (metric == "DEV_XID_ERRORS" && (value > 0 || !device.last_xid)) device.last_xid = small_count(value);
  if (metric == "DEV_PCIE_LINK_GEN") device.pcie_generation = small_count(value);
  if (metric == "DEV_PCIE_LINK_WIDTH") device.pcie_width = small_count(value);
  if (metric == "DEV_PCIE_MAX_LINK_WIDTH") device.pcie_most_width = small_count(value);
}

/// With MIG, the framebuffer is an instance's, and the other readings are the whole GPU's.
void take_instance(int id, const Framebuffer& memory, const LineReader& lines, Device& device) {
  auto& instances = device.mig_instances;
  std::erase_if(instances, [&](const MigInstance& instance) { return instance.id == id; });
  if (instances.size() == kMostInstances)
    throw InputError("{} starts another MIG instance, but a GPU may have {} at most", lines.where(), kMostInstances);
  instances.push_back({id, in_bytes(memory.used, kMiB), memory.size()});
}

bool claims(std::string_view line) {
  line = trim(line);
  return line.starts_with("# HELP DCGM_FI_") || (line.starts_with(kPrefix) && contains(line, "{"));
}

void read(LineReader& lines, Evidence& evidence) {
  DeviceSet devices(lines);
  std::map<std::pair<std::string, std::optional<int>>, Framebuffer> memories;
  while (const auto whole = lines.next()) {
    warn_if_unterminated(lines, evidence);
    const std::string_view line = trim(*whole);
    if (!line.starts_with(kPrefix)) continue;
    std::optional<Sample> sample = parse(line);
    if (!sample) throw InputError("{} is cut off, or is not a metric with its labels and a value", lines.where());
    auto& labels = sample->labels;
    // NVSwitches and CPUs have metrics too.
    if (labels["gpu"].empty() && labels["uuid"].empty()) continue;
    const std::string key = fmt::format("{} {} {}", labels["hostname"], labels["gpu"], labels["uuid"]);
    Device& device = devices[key];
    device.index = small_count(reading(labels["gpu"])).value_or(device.index);
    for (const auto& [label, member] : {std::pair{"hostname", &Device::host},
                                        {"uuid", &Device::uuid},
                                        {"modelname", &Device::name},
                                        {"pci_bus_id", &Device::bus_id},
                                        {"dcgm_fi_driver_version", &Device::driver_version}}) {
      if (!labels[label].empty()) device.*member = labels[label];
    }
    const std::optional<int> instance = small_count(reading(labels["gpu_i_id"]));
    Framebuffer& memory = memories[{key, instance}];
    if (!memory.take(*sample) && sample->value) take(sample->metric, *sample->value, device);
    if (instance) {
      take_instance(*instance, memory, lines, device);
    } else {
      device.memory_used = in_bytes(memory.used, kMiB);
      device.memory_total = memory.size();
    }
  }
  devices.move_to(evidence);
}

}  // namespace

Format dcgm_exporter() { return {"dcgm-exporter", claims, read}; }

}  // namespace caravan::importers
