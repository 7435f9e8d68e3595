#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

bool is_link(std::string_view line) {
  line = trim(line);
  return (line.starts_with("Link ") && (line.ends_with(" GB/s") || line.ends_with("<inactive>"))) ||
         contains(line, "all links are inActive");
}

void count_link(std::string_view line, const LineReader& lines, Device& device) {
  // It prints three decimals, and no link has thousands of GB/s.
  std::string figure(line.substr(line.find(':') + 1));
  std::ranges::replace(figure, ',', '.');
  const std::optional<double> rate = reading(figure);
  const bool up = rate > 0;
  constexpr int kMostLinks = 1000;
  if (device.nvlinks_up.value_or(0) + device.nvlinks_down.value_or(0) == kMostLinks)
    throw InputError("{} lists another link, but a GPU may have {} at most", lines.where(), kMostLinks);
  device.nvlinks_up = device.nvlinks_up.value_or(0) + (up ? 1 : 0);
  if (line.starts_with("Link ")) device.nvlinks_down = device.nvlinks_down.value_or(0) + (up ? 0 : 1);
  if (!up) return;
  const Bandwidth bandwidth(rate.value_or(0) * 1e9);
  device.slowest_nvlink = std::min(device.slowest_nvlink.value_or(bandwidth), bandwidth);
  device.fastest_nvlink = std::max(device.fastest_nvlink.value_or(bandwidth), bandwidth);
}

void read_links(LineReader& lines, Evidence& evidence) {
  constexpr std::string_view kUuid = " (UUID: ";
  DeviceSet devices(lines);
  Device* device = nullptr;
  while (const auto whole = lines.next()) {
    const std::string_view line = trim(*whole);
    const std::size_t uuid = line.find(kUuid);
    if (line.starts_with("GPU ") && uuid != std::string_view::npos && line.ends_with(')')) {
      device = &(devices[as_name(line)] = {});
      device->index = small_count(reading(line.substr(4))).value_or(0);
      const std::string_view title = line.substr(0, uuid);
      device->name = as_name(title.substr(title.find(':') + 1));
      device->uuid = as_name(line.substr(uuid + kUuid.size(), line.size() - uuid - kUuid.size() - 1));
    } else if (device != nullptr && is_link(line)) {
      count_link(line, lines, *device);
    } else if (line.starts_with("Link ") ||
               (lines.unterminated() && (line.starts_with('L') || line.starts_with('G')))) {
      throw InputError("{} is {}, which is cut off or not the state of a GPU's link", lines.where(), quote(line));
    } else if (note_lost(line, devices)) {
      device = nullptr;
    }
  }
  devices.move_to(evidence);
}

}  // namespace

Format nvlink_status() { return {"nvidia-smi nvlink --status", is_link, read_links}; }

}  // namespace caravan::importers
