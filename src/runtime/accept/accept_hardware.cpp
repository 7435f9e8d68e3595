#include <algorithm>
#include <map>

#include "accept/peers.h"
#include "base/machine.h"
#include "runtime/accept/accept.h"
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
  explicit Ranks(const comm::Group& world) : hosts_(world.collect_text(host_name())) {}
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

Check judge_checksums(const Ranks& ranks, const std::vector<probe::ProductErrors>& errors) {
  std::vector<std::string> faults;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    if (errors[rank].wrong == 0) continue;
    faults.push_back(
        fmt::format("{} got {} of {} GEMMs wrong", ranks.name(rank), errors[rank].wrong, errors[rank].products));
  }
  return count_faults("gemm_checksum", faults, fmt::format("{} GEMMs a rank were exact", errors.front().products));
}

/// Devices of different `kinds` may round differently, so a rank is compared only with its like. Those that missed a
/// checksum have no vote, which is what tells the wrong one of two.
Check judge_agreement(const Ranks& ranks, const std::vector<probe::ProductErrors>& errors,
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

}  // namespace

Checks check_hardware(train::Backend& backend, int threads, const LiveSettings& live, int round) {
  const comm::Group world = comm::Group::world(backend.transport());
  const Ranks ranks(world);
  const auto* const gpu = dynamic_cast<const train::gpu::DeviceBackend*>(&backend);
  const Bytes share = gpu != nullptr ? Bytes(static_cast<double>(gpu->gpu().memory())) / gpu->sharers()
                                     : machine_memory() / probe::Hosts(world).ranks_here();
  const Bytes most = 0.8 * std::ranges::min(world.collect(share));
  const Bytes size = std::min(most, live.memory_test.value_or(backend.computes_on_cpu() ? 128 * kMiB : most));
  const auto injects = [&](InjectedFault::Part part) {
    return round == 1 && std::ranges::count(live.inject, InjectedFault{part, world.index()}) > 0;
  };

  const auto memory = world.collect(probe::test_memory(backend, size, round, injects(InjectedFault::Part::Memory)));
  const auto products = world.collect(probe::test_products(backend, round, injects(InjectedFault::Part::Gemm)));
  const auto kinds =
      world.collect_text(gpu != nullptr ? gpu->gpu().properties().name : fmt::format("{} {}", cpu_name(), threads));
  return {judge_memory(ranks, memory, size), judge_checksums(ranks, products), judge_agreement(ranks, products, kinds)};
}

}  // namespace caravan::accept
