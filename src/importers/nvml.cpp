#include "importers/nvml.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <map>
#include <type_traits>

#include "base/error.h"
#include "importers/device_alerts.h"
#include "importers/nvml_api.h"

namespace caravan::importers {

using namespace nvml;  // NOLINT(google-build-using-namespace)

class Nvml::Session {
 public:
  /// The library is never unloaded, because threads of its own may outlive a shutdown.
  Session() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) throw RunError("NVIDIA's driver library, libnvidia-ml.so.1, is not installed");
    if (const Status status = call(kInit); status != kSuccess) throw RunError("NVML did not start: {}", words(status));
    if (call(kCreateEvents, &events_) != kSuccess) return;
    const unsigned count = get<unsigned>(kCount).value_or(0);
    for (unsigned index = 0; index < count; ++index) {
      const auto handle = get<Handle>(kHandle, index);
      if (handle && call(kRegisterEvents, *handle, kXidEvents, events_) == kSuccess) xids_[*handle] = 0;
    }
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (events_ != nullptr) call(kFreeEvents, events_);
    call(kShutdown);
  }

  LiveDevices read() {
    unsigned count = 0;
    if (const Status status = call(kCount, &count); status != kSuccess)
      return {{}, fmt::format("NVML cannot count the GPUs: {}", words(status))};
    if (count == 0) return {{}, "NVIDIA's driver shows no GPU"};
    take_events();
    LiveDevices live;
    for (unsigned index = 0; index < count; ++index) live.devices.push_back(read(index));
    return live;
  }

 private:
  static constexpr Status kMissing = -1;

  template <typename... Parameters>
  Status call(Function<Parameters...> function, std::type_identity_t<Parameters>... arguments) const {
    const auto address = reinterpret_cast<Status (*)(Parameters...)>(dlsym(library_, function.name));
    return address == nullptr ? kMissing : address(arguments...);
  }

  /// What the function writes to its last parameter, unless the GPU or the driver lacks it.
  template <typename Value, typename Signature, typename... Arguments>
  std::optional<Value> get(Signature function, Arguments... arguments) const {
    Value value{};
    return call(function, arguments..., &value) == kSuccess ? std::optional(value) : std::nullopt;
  }

  template <typename Signature, typename... Arguments>
  std::string text(Signature function, Arguments... arguments) const {
    std::array<char, kTextBytes + 1> buffer{};
    return call(function, arguments..., buffer.data(), kTextBytes) == kSuccess ? buffer.data() : "";
  }

  std::string words(Status status) const {
    const auto describe = reinterpret_cast<const char* (*)(Status)>(dlsym(library_, "nvmlErrorString"));
    return status == kMissing || describe == nullptr ? "the driver is too old" : describe(status);
  }

  void take_events() {
    constexpr int kMostAtOnce = 1000;
    Event event{};
    for (int i = 0; i < kMostAtOnce && !xids_.empty() && call(kWaitForEvent, events_, &event, 0) == kSuccess; ++i) {
      if (event.type != kXidEvents) continue;
      // A fatal error is followed by harmless ones, as the driver cleans up.
      int& kept = xids_[event.device];
      const int code = static_cast<int>(event.data);
      if (xid_meaning(code).severity >= xid_meaning(kept).severity) kept = code;
    }
  }

  Device read(unsigned index) const {
    Device device;
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    device.host = host.data();
    device.index = static_cast<int>(index);
    device.source = "NVML";
    device.driver_version = text(kDriverVersion);
    Handle handle = nullptr;
    if (const Status status = call(kHandle, index, &handle); status != kSuccess) {
      device.lost = words(status);
      return device;
    }
    device.name = text(kName, handle);
    device.uuid = text(kUuid, handle);
    if (const auto pci = get<Pci>(kPci, handle)) device.bus_id = static_cast<const char*>(pci->bus_id);
    if (const auto xid = xids_.find(handle); xid != xids_.end()) device.last_xid = xid->second;
    Utilization rates{};
    const Status status = call(kUtilization, handle, &rates);
    if (status == kSuccess) device.utilization = rates.gpu / 100.0;
    if (status == kGpuIsLost || status == kResetRequired) device.lost = words(status);
    read_memory(handle, device);
    read_power(handle, device);
    read_links(handle, device);
    return device;
  }

  void read_memory(Handle handle, Device& device) const {
    const auto keep = [&](const auto& memory) {
      device.memory_used = Bytes(static_cast<double>(memory.used));
      device.memory_total = Bytes(static_cast<double>(memory.total));
    };
    if (Memory2 memory{kMemory2Version, 0, 0, 0, 0}; call(kMemory2, handle, &memory) == kSuccess) {
      keep(memory);
    } else if (const auto older = get<Memory>(kMemory, handle)) {
      keep(*older);
    }
    device.ecc_corrected = get<Wide>(kEccErrors, handle, kCorrected, kVolatile);
    device.ecc_uncorrected = get<Wide>(kEccErrors, handle, kUncorrected, kVolatile);
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    if (const auto failed = get<unsigned>(kRows, handle, &corrected, &uncorrected, &pending)) {
      device.repair_pending = pending != 0;
      device.repair_failed = *failed != 0;
    } else if (const auto retirement = get<int>(kRetirement, handle)) {
      device.repair_pending = *retirement == kEnabled;
    }
  }

  void read_power(Handle handle, Device& device) const {
    device.temperature_c = get<unsigned>(kTemperature, handle, kCoreSensor);
    device.slowdown_temperature_c = get<unsigned>(kThreshold, handle, kSlowdownThreshold);
    if (const auto milliwatts = get<unsigned>(kPower, handle)) device.power_w = *milliwatts / 1e3;
    if (const auto milliwatts = get<unsigned>(kPowerLimit, handle)) device.power_limit_w = *milliwatts / 1e3;
    if (const auto millijoules = get<Wide>(kEnergy, handle)) device.energy_j = static_cast<double>(*millijoules) / 1e3;
    device.clock_mhz = get<unsigned>(kClock, handle, kSmClock);
    device.most_clock_mhz = get<unsigned>(kMostClock, handle, kSmClock);
    auto mask = get<Wide>(kClockEvents, handle);
    if (!mask) mask = get<Wide>(kThrottleReasons, handle);
    if (mask) device.throttling = throttling_of(*mask);
  }

  void read_links(Handle handle, Device& device) const {
    device.pcie_generation = get<unsigned>(kPcieGeneration, handle);
    device.pcie_width = get<unsigned>(kPcieWidth, handle);
    device.pcie_most_width = get<unsigned>(kPcieMostWidth, handle);
    for (unsigned link = 0; link < kMostLinks; ++link) {
      const auto state = get<int>(kLinkState, handle, link);
      if (!state) continue;
      device.nvlinks_up = device.nvlinks_up.value_or(0) + (*state == kEnabled ? 1 : 0);
      device.nvlinks_down = device.nvlinks_down.value_or(0) + (*state == kEnabled ? 0 : 1);
    }
  }

  void* library_;
  EventSet events_ = nullptr;
  std::map<Handle, int> xids_;
};

Nvml::Nvml() {
  try {
    session_ = std::make_unique<Session>();
  } catch (const RunError& error) {
    why_none_ = error.what();
  }
}

Nvml::~Nvml() = default;

LiveDevices Nvml::read() { return session_ ? session_->read() : LiveDevices{{}, why_none_}; }

}  // namespace caravan::importers
