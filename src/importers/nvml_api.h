#pragma once

// The part of NVML that Caravan calls, declared here so that building needs no CUDA toolkit. A test compiles it beside
// NVIDIA's nvml.h and compares every signature, layout and constant.

namespace caravan::importers::nvml {

using Status = int;
using Handle = struct OpaqueDevice*;
using EventSet = struct OpaqueEventSet*;
using Wide = unsigned long long;  // NOLINT(google-runtime-int): the library's own type

inline constexpr Status kSuccess = 0;
inline constexpr Status kGpuIsLost = 15;
inline constexpr Status kResetRequired = 16;
inline constexpr int kCoreSensor = 0;
inline constexpr int kSlowdownThreshold = 1;
inline constexpr int kSmClock = 1;
inline constexpr int kCorrected = 0;
inline constexpr int kUncorrected = 1;
inline constexpr int kVolatile = 0;
inline constexpr int kEnabled = 1;
inline constexpr unsigned kMostLinks = 18;
inline constexpr unsigned kTextBytes = 96;
inline constexpr Wide kXidEvents = 8;

struct Utilization {
  unsigned gpu, memory;
};

struct Memory {
  Wide total, free, used;
};

/// Unlike the first version, it does not count what the driver reserves as used.
struct Memory2 {
  unsigned version;
  Wide total, reserved, free, used;
};
inline constexpr unsigned kMemory2Version = sizeof(Memory2) | (2U << 24U);

// NOLINTBEGIN(*-avoid-c-arrays)
struct Pci {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};
// NOLINTEND(*-avoid-c-arrays)

struct Event {
  Handle device;
  Wide type, data;
  unsigned gpu_instance, compute_instance;
};

template <typename... Parameters>
struct Function {
  const char* name;
};

inline constexpr Function<> kInit{"nvmlInit_v2"};
inline constexpr Function<> kShutdown{"nvmlShutdown"};
inline constexpr Function<char*, unsigned> kDriverVersion{"nvmlSystemGetDriverVersion"};
inline constexpr Function<unsigned*> kCount{"nvmlDeviceGetCount_v2"};
inline constexpr Function<unsigned, Handle*> kHandle{"nvmlDeviceGetHandleByIndex_v2"};
inline constexpr Function<Handle, char*, unsigned> kName{"nvmlDeviceGetName"};
inline constexpr Function<Handle, char*, unsigned> kUuid{"nvmlDeviceGetUUID"};
inline constexpr Function<Handle, Pci*> kPci{"nvmlDeviceGetPciInfo_v3"};
inline constexpr Function<Handle, Utilization*> kUtilization{"nvmlDeviceGetUtilizationRates"};
inline constexpr Function<Handle, Memory*> kMemory{"nvmlDeviceGetMemoryInfo"};
inline constexpr Function<Handle, Memory2*> kMemory2{"nvmlDeviceGetMemoryInfo_v2"};
inline constexpr Function<Handle, int, unsigned*> kTemperature{"nvmlDeviceGetTemperature"};
inline constexpr Function<Handle, int, unsigned*> kThreshold{"nvmlDeviceGetTemperatureThreshold"};
inline constexpr Function<Handle, unsigned*> kPower{"nvmlDeviceGetPowerUsage"};
inline constexpr Function<Handle, unsigned*> kPowerLimit{"nvmlDeviceGetEnforcedPowerLimit"};
inline constexpr Function<Handle, Wide*> kEnergy{"nvmlDeviceGetTotalEnergyConsumption"};
inline constexpr Function<Handle, int, unsigned*> kClock{"nvmlDeviceGetClockInfo"};
inline constexpr Function<Handle, int, unsigned*> kMostClock{"nvmlDeviceGetMaxClockInfo"};
inline constexpr Function<Handle, Wide*> kClockEvents{"nvmlDeviceGetCurrentClocksEventReasons"};
inline constexpr Function<Handle, Wide*> kThrottleReasons{"nvmlDeviceGetCurrentClocksThrottleReasons"};
inline constexpr Function<Handle, int, int, Wide*> kEccErrors{"nvmlDeviceGetTotalEccErrors"};
inline constexpr Function<Handle, unsigned*, unsigned*, unsigned*, unsigned*> kRows{"nvmlDeviceGetRemappedRows"};
inline constexpr Function<Handle, int*> kRetirement{"nvmlDeviceGetRetiredPagesPendingStatus"};
inline constexpr Function<Handle, unsigned*> kPcieGeneration{"nvmlDeviceGetCurrPcieLinkGeneration"};
inline constexpr Function<Handle, unsigned*> kPcieWidth{"nvmlDeviceGetCurrPcieLinkWidth"};
inline constexpr Function<Handle, unsigned*> kPcieMostWidth{"nvmlDeviceGetMaxPcieLinkWidth"};
inline constexpr Function<Handle, unsigned, int*> kLinkState{"nvmlDeviceGetNvLinkState"};
inline constexpr Function<EventSet*> kCreateEvents{"nvmlEventSetCreate"};
inline constexpr Function<Handle, Wide, EventSet> kRegisterEvents{"nvmlDeviceRegisterEvents"};
inline constexpr Function<EventSet, Event*, unsigned> kWaitForEvent{"nvmlEventSetWait_v2"};
inline constexpr Function<EventSet> kFreeEvents{"nvmlEventSetFree"};

}  // namespace caravan::importers::nvml
