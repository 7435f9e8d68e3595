#include "importers/device_alerts.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/presets.h"
#include "base/text.h"

namespace caravan::importers {
namespace {

struct ClockEvent {
  std::uint64_t bit;
  std::string_view name;
  /// Empty for those that are normal: a busy GPU runs at its power cap, and the rest are settings.
  std::string_view cause;
  Severity severity = Severity::Warning;
};

// The bits are nvml.h's nvmlClocksEventReason constants.
constexpr std::array kClockEvents{
    ClockEvent{0x2, "applications_clocks_setting", ""},
    ClockEvent{0x4, "sw_power_cap", ""},
    ClockEvent{0x8, "hw_slowdown", "the hardware cuts its clock for heat or power", Severity::Critical},
    ClockEvent{0x10, "sync_boost", ""},
    ClockEvent{0x20, "sw_thermal_slowdown", "the driver lowers its clock because it is too hot"},
    ClockEvent{0x40, "hw_thermal_slowdown", "the hardware cuts its clock because it is too hot", Severity::Critical},
    ClockEvent{0x80, "hw_power_brake_slowdown", "the power supply has pulled the brake", Severity::Critical},
    ClockEvent{0x100, "display_clocks_setting", ""}};

// Assumed, not taken from a vendor.
constexpr double kHotC = 90;
constexpr double kHotMemoryC = 95;
constexpr double kMarginC = 3;
constexpr std::int64_t kManyCorrected = 1000;
constexpr double kBusy = 0.9;
constexpr double kFewTensorCycles = 0.1;

bool is_called(const Device& device, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return device.name.find(part) != std::string::npos; });
}

/// Some products wire fewer NVLinks than their chip has, and list the rest as inactive. The count for the H100's cards
/// is from a report to Azure/azurehpc-health-checks.
std::optional<int> wired_nvlinks(const Device& device) {
  if (is_called(device, {"A800", "H800"})) return 8;
  if (is_called(device, {"H100"}) && is_called(device, {"PCIe", "PCIE", "NVL"})) return 12;
  return std::nullopt;
}

/// What its peers say of a GPU whose NVLinks are all down. `most_up` is of its like in the same source.
std::optional<Alert> without_nvlinks(const Device& device, int peers, int most_up) {
  // Bridges join cards in pairs, and some cards of a server may have none.
  const bool card = is_called(device, {"PCIe", "PCIE", "NVL", "RTX", "A40"});
  if (most_up > 0) {
    return Alert{card ? Severity::Warning : Severity::Critical, AlertKind::Nvlink, label_of(device),
                 fmt::format("every NVLink is down, while its peers have {} up", most_up), device.source};
  }
  // A virtual machine with a part of a board may be meant to have none.
  if (peers < 2 || !is_called(device, {"SXM", "HBM3", "H200", "B200", "B300"}) || card) return std::nullopt;
  return Alert{peers >= 8 ? Severity::Critical : Severity::Warning, AlertKind::Nvlink, label_of(device),
               "every NVLink is down, on it and on its peers", device.source};
}

class Findings {
 public:
  explicit Findings(const Device& device) : device_(device) {}

  std::vector<Alert> all() && {
    memory();
    heat();
    links();
    if (!device_.lost.empty())
      add(Severity::Critical, AlertKind::Driver, "the driver cannot reach it: " + device_.lost);
    if (!device_.recovery_action.empty())
      add(Severity::Critical, AlertKind::Driver, "the driver asks for: " + device_.recovery_action);
    if (const int code = device_.last_xid.value_or(0); code != 0) {
      const XidMeaning meaning = xid_meaning(code);
      add(meaning.severity, AlertKind::Xid, fmt::format("Xid {}: {}", code, meaning.cause));
    }
    const double utilization = device_.utilization.value_or(0);
    if (const double tensor = device_.tensor_activity.value_or(1); utilization >= kBusy && tensor < kFewTensorCycles) {
      add(Severity::Warning, AlertKind::Unproductive,
          fmt::format("{:.0f}% busy, but its tensor cores work in {:.1f}% of cycles", 100 * utilization, 100 * tensor));
    }
    return std::move(alerts_);
  }

 private:
  void add(Severity severity, AlertKind kind, std::string cause) {
    alerts_.push_back({severity, kind, label_of(device_), std::move(cause), device_.source});
  }

  void memory() {
    if (const std::int64_t count = device_.ecc_uncorrected.value_or(0); count > 0)
      add(Severity::Critical, AlertKind::Ecc, counted(count, "uncorrectable ECC error") + " since the driver loaded");
    if (const std::int64_t count = device_.ecc_corrected.value_or(0); count >= kManyCorrected)
      add(Severity::Warning, AlertKind::Ecc, counted(count, "corrected ECC error") + " since the driver loaded");
    if (device_.repair_failed.value_or(false))
      add(Severity::Critical, AlertKind::Ecc, "bad memory could not be remapped; replace the GPU");
    if (device_.repair_pending.value_or(false))
      add(Severity::Critical, AlertKind::Ecc, "bad memory waits to be remapped or retired; reset the GPU");
  }

  void heat() {
    const std::vector<std::string> now = device_.throttling.value_or(std::vector<std::string>());
    for (const ClockEvent& event : kClockEvents) {
      if (event.cause.empty()) continue;
      if (std::ranges::count(now, event.name) > 0) {
        add(event.severity, AlertKind::Throttling, fmt::format("throttled ({}): {}", event.name, event.cause));
      } else if (std::ranges::count(device_.earlier_throttling, event.name) > 0) {
        add(Severity::Warning, AlertKind::Throttling, fmt::format("throttled earlier in the log ({})", event.name));
      }
    }
    const double limit = device_.slowdown_temperature_c.value_or(kHotC + kMarginC) - kMarginC;
    if (const double core = device_.temperature_c.value_or(0); core >= limit)
      add(Severity::Warning, AlertKind::Temperature,
          fmt::format("its temperature is {:.0f} C; check the cooling", core));
    if (const double hbm = device_.memory_temperature_c.value_or(0); hbm >= kHotMemoryC)
      add(Severity::Warning, AlertKind::Temperature, fmt::format("its memory's temperature is {:.0f} C", hbm));
  }

  void links() {
    // An idle GPU may narrow its link to save power.
    const int most = device_.pcie_most_width.value_or(0);
    if (const int width = device_.pcie_width.value_or(most); width < most && device_.utilization.value_or(1) > 0)
      add(Severity::Warning, AlertKind::Pcie, fmt::format("its PCIe link runs at x{} of x{}", width, most));
    // A card without a bridge has every link down, and is sound.
    const int up = device_.nvlinks_up.value_or(0);
    if (const int down = device_.nvlinks_down.value_or(0); up > 0) {
      if (const int wired = std::min(up + down, wired_nvlinks(device_).value_or(up + down)); up < wired)
        add(Severity::Critical, AlertKind::Nvlink, fmt::format("{} of {} NVLinks down", wired - up, wired));
    }
    const Bandwidth fastest = device_.fastest_nvlink.value_or(Bandwidth());
    if (const Bandwidth slowest = device_.slowest_nvlink.value_or(fastest); slowest < 0.9 * fastest) {
      add(Severity::Warning, AlertKind::Nvlink,
          fmt::format("an NVLink runs at {}, and others at {}", to_string(slowest), to_string(fastest)));
    }
  }

  const Device& device_;
  std::vector<Alert> alerts_;
};

}  // namespace

std::string label_of(const Device& device) {
  std::string label = device.host.empty() ? "GPU" : device.host + " GPU";
  if (device.index >= 0) label += fmt::format(" {}", device.index);
  if (!device.lost.empty() && !device.bus_id.empty()) label += " at " + device.bus_id;
  return label;
}

std::vector<std::string> throttling_of(std::uint64_t mask) {
  std::vector<std::string> reasons;
  for (const ClockEvent& event : kClockEvents) {
    if ((mask & event.bit) != 0) reasons.emplace_back(event.name);
  }
  return reasons;
}

XidMeaning xid_meaning(int code) {
  static const Field codes = Field::parse_toml(find_preset("faults", "xid").value_or(""), "the Xid table")["codes"];
  const Field entry = codes[std::to_string(code)];
  if (!entry.present()) return {Severity::Warning, "a driver error; see NVIDIA's catalogue of Xids"};
  return {entry["severity"].choice<Severity>(), entry["cause"].text()};
}

std::vector<Alert> device_alerts(const Device& device) { return Findings(device).all(); }

std::vector<Alert> kernel_alerts(const KernelLog& log) {
  std::vector<Alert> alerts;
  for (const KernelEvent& event : log.events) {
    const std::string hosts =
        event.hosts.empty() ? "" : " on " + join(std::vector(event.hosts.begin(), event.hosts.end()));
    alerts.push_back({event.critical ? Severity::Critical : Severity::Warning,
                      event.has_code ? AlertKind::Xid : AlertKind::Driver, event.subject,
                      fmt::format("{} ({}{})", event.cause, counted(event.count, "time"), hosts), event.source});
  }
  return alerts;
}

std::vector<Alert> hardware_alerts(const std::vector<Device>& devices, const std::vector<KernelLog>& logs) {
  struct Peers {
    int count = 0;
    int most_up = 0;
  };
  std::map<std::tuple<std::string, std::string, std::string>, Peers> alike;
  for (const Device& device : devices) {
    Peers& peers = alike[{device.source, device.host, device.name}];
    ++peers.count;
    peers.most_up = std::max(peers.most_up, device.nvlinks_up.value_or(0));
  }
  std::vector<Alert> alerts;
  for (const Device& device : devices) {
    std::ranges::move(device_alerts(device), std::back_inserter(alerts));
    // MIG turns NVLink off.
    if (device.nvlinks_up != 0 || !device.mig_instances.empty()) continue;
    const Peers& peers = alike[{device.source, device.host, device.name}];
    if (const auto alert = without_nvlinks(device, peers.count, peers.most_up)) alerts.push_back(*alert);
  }
  for (const KernelLog& log : logs) std::ranges::move(kernel_alerts(log), std::back_inserter(alerts));
  std::ranges::stable_sort(alerts, std::greater(), &Alert::severity);
  return alerts;
}

}  // namespace caravan::importers
