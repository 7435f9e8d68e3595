#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

constexpr std::string_view kLost = "Unable to determine the device handle for ";

bool has_only_links(const Device& device) { return device.nvlinks_up && !device.memory_total && !device.utilization; }

void copy_links(const Device& from, Device& to) {
  to.nvlinks_up = from.nvlinks_up;
  to.nvlinks_down = from.nvlinks_down;
  to.slowest_nvlink = from.slowest_nvlink;
  to.fastest_nvlink = from.fastest_nvlink;
}

}  // namespace

std::vector<Format> device_formats() {
  return {nvidia_smi_xml(), nvidia_smi_csv(), nvlink_status(), rocm_smi(), dcgm_exporter(), kernel_log(), lost_gpus()};
}

std::optional<double> reading(std::string_view text) {
  // DCGM's codes for "no value" in 64 bits lie above this.
  constexpr double kMost = 1e18;
  text = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end != text.end() && *end == ',' && value >= 0) return importers::logs::take_number(text);
  return error == std::errc() && std::abs(value) < kMost ? std::optional(value) : std::nullopt;
}

std::optional<double> scaled(std::optional<double> value, double factor) {
  // Dividing keeps 57% at 0.57, where multiplying by 0.01 would not.
  return value ? std::optional(factor < 1 ? *value / (1 / factor) : *value * factor) : std::nullopt;
}

std::optional<Bytes> in_bytes(std::optional<double> value, Bytes unit) {
  return value && *value >= 0 && *value * unit.value() < 1e18 ? std::optional(*value * unit) : std::nullopt;
}

std::optional<int> small_count(std::optional<double> value) {
  return value && *value >= 0 && *value < 1e9 ? std::optional(static_cast<int>(*value)) : std::nullopt;
}

std::optional<std::int64_t> large_count(std::optional<double> value) {
  return value && *value >= 0 && *value < 1e18 ? std::optional(static_cast<std::int64_t>(*value)) : std::nullopt;
}

Device& DeviceSet::operator[](const std::string& key) {
  const auto [place, is_new] = places_.try_emplace(key, devices_.size());
  if (is_new) {
    if (devices_.size() == kMostDevices)
      throw InputError("{} starts another GPU, but a file may hold {} at most", lines_.where(), kMostDevices);
    devices_.emplace_back().index = static_cast<int>(place->second);
  }
  return devices_[place->second];
}

void DeviceSet::update(const std::string& key, Device device) {
  Device& kept = (*this)[key];
  if (device.index < 0) device.index = kept.index;
  device.earlier_throttling = std::move(kept.earlier_throttling);
  for (const std::string& reason : kept.throttling.value_or(std::vector<std::string>())) {
    std::vector<std::string>& earlier = device.earlier_throttling;
    if (earlier.size() < kMostReasons && std::ranges::count(earlier, reason) == 0) earlier.push_back(reason);
  }
  device.earlier_busy = kept.earlier_busy || kept.utilization > 0;
  device.ecc_uncorrected = std::max(device.ecc_uncorrected, kept.ecc_uncorrected);
  kept = std::move(device);
}

void DeviceSet::move_to(Evidence& evidence) {
  if (devices_.empty()) throw InputError("{} is the last line, and no GPU has been listed", lines_.where());
  for (Device& device : devices_) {
    device.source = lines_.name();
    note_host(device.host, evidence);
    evidence.devices.push_back(std::move(device));
  }
  if (evidence.devices.size() > kMostDevices)
    throw InputError("{}: the files may hold {} GPUs at most", lines_.name(), kMostDevices);
}

bool note_lost(std::string_view line, DeviceSet& devices) {
  // Then "GPU2: 0000:38:00.0: Unknown Error", or in older drivers "GPU 0000:38:00.0: GPU is lost. ..."
  const std::string_view rest = importers::logs::after(line, kLost);
  if (rest.empty()) return false;
  Device& device = devices[as_name(line)];
  const std::string_view label = line.substr(0, label_length(line.substr(0, line.find(kLost))));
  device.host = as_name(label.substr(0, label.find(':')));
  device.bus_id = pci_address(rest);
  const std::string_view number = rest.substr(0, rest.find(':'));
  const bool numbered = device.bus_id.empty() || rest.find(device.bus_id) > number.size();
  device.index = numbered ? small_count(reading(importers::logs::after(to_lower(number), "gpu"))).value_or(-1) : -1;
  const std::string_view cause =
      importers::logs::after(device.bus_id.empty() ? rest : importers::logs::after(rest, device.bus_id), ": ");
  device.lost = as_name(cause.empty() ? line : cause);
  return true;
}

Format lost_gpus() {
  return {"nvidia-smi's error", [](std::string_view line) { return !importers::logs::after(line, kLost).empty(); },
          [](LineReader& lines, Evidence& evidence) {
            DeviceSet devices(lines);
            while (const auto line = lines.next()) note_lost(*line, devices);
            devices.move_to(evidence);
          }};
}

void merge_link_lists(std::vector<Device>& devices) {
  std::vector<Device> merged;
  merged.reserve(devices.size());
  std::map<std::string, std::size_t> places;
  for (Device& device : devices) {
    const auto [place, is_new] = places.try_emplace(device.uuid + device.name, merged.size());
    Device* const same = is_new || device.uuid.empty() ? nullptr : &merged[place->second];
    if (same != nullptr && has_only_links(device) && !same->nvlinks_up) {
      copy_links(device, *same);
    } else if (same != nullptr && has_only_links(*same) && !device.nvlinks_up) {
      copy_links(*same, device);
      *same = std::move(device);
    } else {
      place->second = merged.size();
      merged.push_back(std::move(device));
    }
  }
  devices = std::move(merged);
}

void warn_if_unterminated(const LineReader& lines, Evidence& evidence) {
  if (lines.unterminated())
    add_warning(fmt::format("{} has no line end, so the file may be cut off", lines.where()), evidence);
}

}  // namespace caravan::importers
