#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "importers/device.h"

namespace caravan::importers {

/// A warning costs speed or may grow worse. What is critical stops a job or spoils its results.
enum class Severity { Warning, Critical };
constexpr auto names(Severity) { return std::to_array<std::string_view>({"warning", "critical"}); }

enum class AlertKind {
  Xid,
  Ecc,
  Throttling,
  Temperature,
  Pcie,
  Nvlink,
  /// A GPU that is lost or that the driver wants reset, or a fault in the kernel's log that has no Xid.
  Driver,
  Unproductive,
  Straggler,
  Slowdown,
  Stalled,
  Failures,
  /// One that is not finite, or that has spiked.
  Loss,
  /// Most tokens go to a few experts.
  Experts,
  /// A source that could be read before and now cannot.
  Source
};
constexpr auto names(AlertKind) {
  return std::to_array<std::string_view>({"xid", "ecc", "throttling", "temperature", "pcie", "nvlink", "driver",
                                          "unproductive", "straggler", "slowdown", "stalled", "failures", "loss",
                                          "experts", "source"});
}

struct Alert {
  Severity severity = Severity::Warning;
  AlertKind kind = AlertKind::Xid;
  /// Such as "node7 GPU 3".
  std::string subject;
  std::string cause;
  /// The file, or "NVML".
  std::string source;
};

struct XidMeaning {
  Severity severity = Severity::Warning;
  std::string cause;
};

/// From presets/faults/xid.toml.
XidMeaning xid_meaning(int code);

std::vector<Alert> device_alerts(const Device& device);
/// One for each kind of fault and device.
std::vector<Alert> kernel_alerts(const KernelLog& log);
/// Both of the above, and what stands out among peers; the critical ones first.
std::vector<Alert> hardware_alerts(const std::vector<Device>& devices, const std::vector<KernelLog>& logs);

}  // namespace caravan::importers
