#pragma once

#include <optional>
#include <string_view>

#include "importers/device_alerts.h"

// What drivers write to the kernel's log, other than Xids.
namespace caravan::importers {

/// Whether NVIDIA's or AMD's kernel driver wrote this line.
bool is_from_gpu_driver(std::string_view line);

/// The first, such as "0000:3b:00.0" or "0000:3b:00"; empty if there is none.
std::string_view pci_address(std::string_view line);

struct DriverFault {
  /// Such as "GPU".
  std::string_view device;
  Severity severity = Severity::Warning;
  std::string_view cause;
};

std::optional<DriverFault> fault_in(std::string_view line);

}  // namespace caravan::importers
