#pragma once

#include <memory>
#include <string>
#include <vector>

#include "importers/device.h"

namespace caravan::importers {

struct LiveDevices {
  std::vector<Device> devices;
  /// Empty unless there are no devices.
  std::string why_none;
};

/// This machine's NVIDIA GPUs, through the driver's library, which is loaded at run time. It changes no setting.
class Nvml {
 public:
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  /// `last_xid` is the gravest since this object was made, and is left out where the driver sends no events.
  LiveDevices read();

 private:
  class Session;
  std::unique_ptr<Session> session_;
  std::string why_none_;
};

}  // namespace caravan::importers
