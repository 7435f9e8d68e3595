#include <algorithm>
#include <map>

#include "accept/peers.h"
#include "base/machine.h"
#include "runtime/accept/checks.h"
#include "runtime/probe/hardware.h"
#include "runtime/probe/probe.h"
#include "runtime/train/gpu/device_backend.h"

namespace caravan::accept {
namespace {

/// It counts the ranks at fault, and has a sentence for each.
Check count_faults(std::string name, const std::vector<std::string>& faults, const std::string& if_none) {
  const std::size_t count = faults.size();
  return {.layer = Layer::Hardware,
          .name = std::move(name),
          .status = count == 0 ? Status::Pass : Status::Fail,
          .measured = static_cast<double>(count),
          .expected = 0,
          .unit = Unit::Count,
          .detail = count == 0 ? if_none : first_few(faults)};
}

class Ranks {
 public:
  explicit Ranks(const comm::Group& world) : hosts_(world.all_gather_text(host_name())) {}
  int count() const { return static_cast<int>(hosts_.size()); }
  std::string name(int rank) const { return fmt::format("rank {} on {}", rank, hosts_[rank]); }

 private:
  std::vector<std::string> hosts_;
};

Check judge_memory(const Ranks& ranks, const std::vector<probe::MemoryErrors>& errors, Bytes size) {
  std::vector<std::string> faults;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    const auto& [words, offset, bits] = errors[rank];
    if (words == 0) continue;
    faults.push_back(fmt::format("{} read {} wrongly, first at byte {} in bits {:#x}", ranks.name(rank),
                                 counted(words, "word"), offset, bits));
  }
  return count_faults("memory_pattern", faults, fmt::format("{} a rank held every pattern", to_string(size)));
}

Check judge_checksums(const Ranks& ranks, const std::vector<probe::GemmErrors>& errors) {
  std::vector<std::string> faults;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    if (errors[rank].wrong == 0) continue;
    faults.push_back(
        fmt::format("{} got {} of {} GEMMs wrong", ranks.name(rank), errors[rank].wrong, errors[rank].gemms));
  }
  return count_faults("gemm_checksum", faults, fmt::format("{} GEMMs a rank were exact", errors.front().gemms));
}

/// Devices of different `kinds` may round differently, so a rank is compared only with its like. Those that missed a
/// checksum have no vote, which is what tells the wrong one of two.
Check judge_agreement(const Ranks& ranks, const std::vector<probe::GemmErrors>& errors,
                      const std::vector<std::string>& kinds) {
  struct Poll {
    int members = 0;
    int voters = 0;
    std::map<std::uint64_t, int> votes;
  };
  std::map<std::string, Poll> polls;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    Poll& poll = polls[kinds[rank]];
    const int vote = errors[rank].wrong == 0 ? 1 : 0;
    ++poll.members;
    poll.voters += vote;
    poll.votes[errors[rank].digest] += vote;
  }
  std::vector<std::string> faults;
  int compared = 0;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    const Poll& poll = polls[kinds[rank]];
    if (poll.members == 1) continue;
    ++compared;
    if (poll.votes.size() > 1 && 2 * poll.votes.at(errors[rank].digest) <= poll.voters)
      faults.push_back(fmt::format("{} differs from its peers", ranks.name(rank)));
  }
  if (compared == 0) return {.name = "gemm_agreement", .detail = "it takes two ranks with the same kind of device"};
  return count_faults("gemm_agreement", faults, fmt::format("{} ranks agree bit for bit", compared));
}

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

Checks check_hardware(train::Backend& backend, int threads, const LiveSettings& live, int round) {
  const comm::Group world = comm::Group::world(backend.transport());
  const Ranks ranks(world);
  const auto* const gpu = dynamic_cast<const train::gpu::DeviceBackend*>(&backend);
  const Bytes share = gpu != nullptr ? Bytes(static_cast<double>(gpu->gpu().memory())) / gpu->sharers()
                                     : machine_memory() / probe::Hosts(world).ranks_here();
  const Bytes most = 0.8 * std::ranges::min(world.all_gather_value(share));
  const Bytes size = std::min(most, live.memory_test.value_or(backend.computes_on_cpu() ? 128 * kMiB : most));
  const auto injects = [&](InjectedFault::Part part) {
    return round == 1 && std::ranges::count(live.inject, InjectedFault{part, world.index()}) > 0;
  };

  const auto memory =
      world.all_gather_value(probe::test_memory(backend, size, round, injects(InjectedFault::Part::Memory)));
  const auto gemms = world.all_gather_value(probe::test_gemms(backend, round, injects(InjectedFault::Part::Gemm)));
  const auto kinds =
      world.all_gather_text(gpu != nullptr ? gpu->gpu().properties().name : fmt::format("{} {}", cpu_name(), threads));
  return {judge_memory(ranks, memory, size), judge_checksums(ranks, gemms), judge_agreement(ranks, gemms, kinds)};
}

GpuWatch::GpuWatch(const comm::Group& world) : world_(world) {
  const std::string host = world.transport().host();
  const std::vector<std::string> hosts = world.all_gather_text(host);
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
  for (const std::string& bytes : world_.all_gather_text(packed.bytes())) {
    std::vector<Device> devices;
    Wire(bytes).carry(devices);
    reading.devices.insert(reading.devices.end(), devices.begin(), devices.end());
  }
  std::vector<std::string> unread = world_.all_gather_text(
      own.why_none.empty() ? "" : fmt::format("{}: {}", world_.transport().host(), own.why_none));
  std::erase(unread, "");
  if (reading.devices.empty()) return reading;
  reading.driver = {.name = "gpu_driver",
                    .status = unread.empty() ? Status::Pass : Status::Fail,
                    .detail = unread.empty() ? "NVML answers on every node" : first_few(unread)};
  return reading;
}

}  // namespace caravan::accept
