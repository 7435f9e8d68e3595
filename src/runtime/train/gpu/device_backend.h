#pragma once

#include <map>
#include <optional>

#include "runtime/train/backend.h"
#include "runtime/train/gpu/pipes.h"

namespace caravan::train::gpu {

/// A rank on a GPU. The ranks of a host take its GPUs in turn. If any two of the job share one, or there is no NCCL,
/// all tensors travel through the host.
class DeviceBackend : public Backend {
 public:
  /// All ranks make theirs together, each on the thread that will compute.
  DeviceBackend(comm::Transport& transport, Driver& driver, Seconds timeout);

  const Device& gpu() const { return device_; }
  /// The most ranks that any GPU has.
  int sharers() const { return sharers_; }
  bool staged() const { return !communicators_; }

  at::Device device() const override { return device_.id(); }
  bool computes_on_cpu() const override { return device_.driver().emulated(); }
  std::shared_ptr<ProcessGroup> process_group(const std::vector<Rank>& members,
                                              comm::CommunicatorId communicator) override;
  std::unique_ptr<Pipe> pipe(const Pipe::End& end) override;
  std::unique_ptr<Stream> stream() override;
  std::unique_ptr<Timer> timer() override;
  Bytes peak_memory() const override { return Bytes(static_cast<double>(device_.driver().held(device()).peak)); }
  void check() const override;

 private:
  Device device_;
  int sharers_ = 1;
  std::optional<Communicators> communicators_;
  // A trainer that follows another, as after a rollback, gets the same communicators and streams.
  std::map<std::pair<Rank, int>, NcclPipe::Link> links_;
  std::vector<c10::Stream> streams_;
  std::size_t streams_given_ = 0;
  std::map<std::pair<std::vector<Rank>, comm::CommunicatorId>, std::shared_ptr<ProcessGroup>> process_groups_;
};

}  // namespace caravan::train::gpu
