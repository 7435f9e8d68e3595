#pragma once

#include <optional>

#include "accept/acceptance.h"
#include "importers/nvml.h"
#include "runtime/comm/group.h"

namespace caravan::accept {

/// The GPUs of all hosts, which the first rank of each reads through NVML. Xid errors count from when it is made.
class GpuWatch {
 public:
  explicit GpuWatch(const comm::Group& world);

  /// Call it straight after a load, since a GPU that has cooled no longer says that it throttled.
  void note_throttling();

  struct Reading {
    std::vector<importers::Device> devices;
    /// Names the hosts that could not be read, if others could.
    std::optional<Check> driver;
  };
  /// All ranks call it together.
  Reading gather();

 private:
  comm::Group world_;
  std::optional<importers::Nvml> nvml_;
  std::vector<importers::Device> under_load_;
};

}  // namespace caravan::accept
