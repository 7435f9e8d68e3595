#include "runtime/accept/accept_gpus.h"

#include <algorithm>

#include "accept/peers.h"
#include "base/error.h"

namespace caravan::accept {
namespace {

using importers::Device;

/// Carries values between ranks of one program. The same calls pack them and unpack them, so the two cannot differ.
class Wire {
 public:
  Wire() = default;
  explicit Wire(std::string bytes) : bytes_(std::move(bytes)), unpacking_(true) {}
  const std::string& bytes() const { return bytes_; }

  template <typename T>
  void carry(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      char* const place = reinterpret_cast<char*>(&value);
      if (unpacking_) {
        read_ += bytes_.copy(place, sizeof(T), read_);
      } else {
        bytes_.append(place, sizeof(T));
      }
    } else if constexpr (requires { value.has_value(); }) {
      bool present = value.has_value();
      carry(present);
      if (present) carry(unpacking_ ? value.emplace() : *value);
    } else {
      std::size_t size = value.size();
      carry(size);
      value.resize(size);
      for (auto& element : value) carry(element);
    }
  }

  void carry(Device& d) {
    const auto all = [this](auto&... members) { (carry(members), ...); };
    all(d.host, d.index, d.name, d.uuid, d.bus_id, d.driver_version, d.source, d.mig_instances);
    all(d.utilization, d.tensor_activity, d.memory_used, d.memory_total, d.power_w, d.power_limit_w, d.energy_j);
    all(d.temperature_c, d.memory_temperature_c, d.slowdown_temperature_c, d.clock_mhz, d.most_clock_mhz);
    all(d.throttling, d.earlier_throttling, d.earlier_busy, d.ecc_corrected, d.ecc_uncorrected, d.repair_pending,
        d.repair_failed);
    all(d.last_xid, d.recovery_action, d.lost, d.pcie_generation, d.pcie_width, d.pcie_most_width);
    all(d.nvlinks_up, d.nvlinks_down, d.slowest_nvlink, d.fastest_nvlink);
  }

 private:
  std::string bytes_;
  bool unpacking_ = false;
  std::size_t read_ = 0;
};

void add_throttling(const Device& earlier, Device& device) {
  if (!earlier.throttling || !device.throttling) return;
  device.earlier_busy = earlier.utilization > 0;
  for (const std::string& reason : *earlier.throttling) {
    if (std::ranges::count(*device.throttling, reason) == 0) device.throttling->push_back(reason);
  }
}

}  // namespace

GpuWatch::GpuWatch(const comm::Group& world) : world_(world) {
  const std::string host = world.transport().host();
  const std::vector<std::string> hosts = world.collect_text(host);
  if (std::ranges::find(hosts, host) - hosts.begin() == world.index()) nvml_.emplace();
}

void GpuWatch::note_throttling() {
  if (nvml_) under_load_ = nvml_->read().devices;
}

GpuWatch::Reading GpuWatch::gather() {
  importers::LiveDevices own = nvml_ ? nvml_->read() : importers::LiveDevices{};
  for (Device& device : own.devices) {
    device.host = world_.transport().host();
    const auto earlier = std::ranges::find(under_load_, device.index, &Device::index);
    if (earlier != under_load_.end()) add_throttling(*earlier, device);
  }
  Wire packed;
  packed.carry(own.devices);
  Reading reading;
  for (const std::string& bytes : world_.collect_text(packed.bytes())) {
    std::vector<Device> devices;
    Wire(bytes).carry(devices);
    reading.devices.insert(reading.devices.end(), devices.begin(), devices.end());
  }
  std::vector<std::string> unread =
      world_.collect_text(own.why_none.empty() ? "" : fmt::format("{}: {}", world_.transport().host(), own.why_none));
  std::erase(unread, "");
  if (reading.devices.empty()) return reading;
  reading.driver = {.name = "gpu_driver",
                    .status = unread.empty() ? Status::Pass : Status::Fail,
                    .detail = unread.empty() ? "NVML answers on every node" : first_few(unread)};
  return reading;
}

}  // namespace caravan::accept
