#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/units.h"

namespace caravan::importers {

/// A part of a GPU that MIG has split.
struct MigInstance {
  int id = 0;
  std::optional<Bytes> memory_used;
  std::optional<Bytes> memory_total;
};

/// One GPU at one moment. What its source does not say is left out.
struct Device {
  std::string host;
  /// Negative for a lost GPU that the driver names by its address alone.
  int index = 0;
  std::string name;
  std::string uuid;
  std::string bus_id;
  std::string driver_version;
  /// The file, or "NVML".
  std::string source;

  std::optional<double> utilization;
  std::optional<Bytes> memory_used;
  std::optional<Bytes> memory_total;
  std::optional<double> temperature_c;
  std::optional<double> power_w;
  std::optional<double> power_limit_w;
  std::optional<double> energy_j;
  /// The reasons that hold its clock down, other than being idle.
  std::optional<std::vector<std::string>> throttling;
  std::optional<std::int64_t> ecc_corrected;
  std::optional<std::int64_t> ecc_uncorrected;
  std::optional<int> last_xid;
  std::optional<int> pcie_generation;
  std::optional<int> pcie_width;
  std::optional<int> pcie_most_width;
  std::optional<int> nvlinks_up;
  std::optional<int> nvlinks_down;

  /// The share of cycles in which its tensor cores work.
  std::optional<double> tensor_activity;
  std::optional<double> memory_temperature_c;
  std::optional<double> slowdown_temperature_c;
  std::optional<double> clock_mhz;
  std::optional<double> most_clock_mhz;
  /// Reasons that earlier readings of the same log gave.
  std::vector<std::string> earlier_throttling;
  /// Whether it was at work in an earlier reading.
  bool earlier_busy = false;
  /// Bad memory is marked, and stays in use until a reset.
  std::optional<bool> repair_pending;
  std::optional<bool> repair_failed;
  /// What the driver asks for, such as "Reset"; empty if nothing.
  std::string recovery_action;
  /// Why the driver cannot reach it; empty if it can.
  std::string lost;
  /// Of one link, in one direction.
  std::optional<Bandwidth> slowest_nvlink;
  std::optional<Bandwidth> fastest_nvlink;
  std::vector<MigInstance> mig_instances;
};

/// "node7 GPU 3", and a lost one with its address.
std::string label_of(const Device& device);

/// The reasons in NVML's mask of clock events, as nvidia-smi spells them.
std::vector<std::string> throttling_of(std::uint64_t mask);

/// What a driver reported of one device, once or many times.
struct KernelEvent {
  /// Such as "GPU at 0000:3b:00".
  std::string subject;
  /// Of a GPU. An NVSwitch's SXid has codes of its own, and other faults have none.
  std::optional<int> xid;
  bool critical = false;
  /// With its code, if it has one.
  std::string cause;
  bool has_code = false;
  std::int64_t count = 0;
  /// As far as the lines name them.
  std::set<std::string> hosts;
  /// The file and line of the first.
  std::string source;
};

/// A kernel log that was read, with or without errors.
struct KernelLog {
  std::string source;
  std::vector<KernelEvent> events;
  /// As far as its lines name them.
  std::set<std::string> hosts;
  /// Whether NVIDIA's or AMD's driver speaks in it.
  bool has_gpu_driver = false;
};

}  // namespace caravan::importers
