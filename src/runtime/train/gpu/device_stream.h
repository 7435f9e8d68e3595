#pragma once

#include <map>

#include "runtime/train/gpu/device.h"
#include "runtime/train/stream.h"

namespace caravan::train::gpu {

/// A job runs at once on the caller's thread, but puts its kernels on a stream of their own. So all ranks launch their
/// collectives in one order, which NCCL needs of communicators that are in use together.
///
/// The allocator hands freed memory straight back to the stream that it came from. What a job allocates is safe, since
/// the next job first waits for the caller's stream. What a job is given is held until the caller waits for that job.
/// PyTorch's `recordStream` would hold it until the GPU is done, and so for as many layers as the host is ahead.
class DeviceStream : public Stream {
 public:
  DeviceStream(const Device& device, c10::Stream stream) : device_(device), stream_(stream) {}

  Ticket submit(std::function<void()> job) override;
  void wait(Ticket ticket) override;
  void wait_for_all() override { wait(last_); }

 private:
  struct Submitted {
    Event end;
    std::vector<c10::Storage> inputs;
  };

  const Device& device_;
  c10::Stream stream_;
  Ticket last_ = 0;
  /// The jobs that the caller's stream has not waited for.
  std::map<Ticket, Submitted> submitted_;
};

}  // namespace caravan::train::gpu
