#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <deque>
#include <map>
#include <memory>

#include "runtime/train/gpu/driver.h"
#include "runtime/train/phase_clock.h"
#include "runtime/train/stream.h"

namespace caravan::train::gpu {

using Event = std::shared_ptr<const c10::Event>;

/// A rank's GPU, through c10's interfaces for any kind of device.
class Device {
 public:
  Device(Driver& driver, int index) : driver_(driver), id_(driver.open(index)), runtime_(id_.type()) {}

  Driver& driver() const { return driver_; }
  at::Device id() const { return id_; }
  Properties properties() const { return driver_.properties(id_.index()); }
  std::size_t memory() const { return driver_.memory(id_); }

  /// For the calling thread.
  void make_current() const { runtime_.setDevice(id_); }

  /// Urgent and other streams come from two pools, each of which repeats after `kPooledStreams`.
  c10::Stream pooled_stream(bool urgent) const { return runtime_.getStreamFromGlobalPool(id_, urgent); }
  static constexpr int kPooledStreams = 32;

  // These concern the calling thread's stream. The thread itself never waits.
  c10::Stream stream() const { return runtime_.getStream(id_); }
  Event record() const {
    auto event = std::make_shared<c10::Event>(id_.type());
    event->record(stream());
    return event;
  }
  void wait_for(const Event& event) const { event->block(stream()); }

 private:
  Driver& driver_;
  at::Device id_;
  c10::impl::VirtualGuardImpl runtime_;
};

/// A job runs at once on the caller's thread, but puts its kernels on a stream of their own. So all ranks launch their
/// collectives in one order, which NCCL needs of communicators that are in use together.
///
/// The allocator hands freed memory straight back to the stream that it came from. What a job allocates is safe, since
/// the next job first waits for the caller's stream. What a job is given is held until the caller waits for that job.
/// PyTorch's `recordStream` would hold it until the GPU is done, and so for as many layers as the host is ahead.
class DeviceStream : public Stream {
 public:
  DeviceStream(const Device& device, c10::Stream stream) : device_(device), stream_(stream) {}

  JobId submit(std::function<void()> job) override;
  void wait(JobId job_id) override;
  void wait_for_all() override { wait(last_); }

 private:
  struct Submitted {
    Event end;
    std::vector<c10::Storage> inputs;
  };

  const Device& device_;
  c10::Stream stream_;
  JobId last_ = 0;
  /// The jobs that the caller's stream has not waited for.
  std::map<JobId, Submitted> submitted_;
};

/// Older versions of PyTorch know it only by a name that newer ones deprecate.
template <typename Flag = c10::EventFlag>
constexpr Flag timing_flag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

/// By events on the calling thread's stream, so that it times the GPU's work and not the host's queueing of it.
class DeviceTimer : public Timer {
 public:
  explicit DeviceTimer(const Device& device) : device_(device) { record(); }

  void restart() override { used_ = reached_ = 0, record(); }
  Stamp stamp() override { return record(); }
  Seconds read(Stamp stamp) override {
    if (stamp > reached_) events_.at(reached_ = stamp).synchronize();
    return Seconds(events_.front().elapsedTime(events_.at(stamp)) / 1000);
  }

 private:
  Stamp record() {
    if (used_ == events_.size()) events_.emplace_back(device_.id().type(), timing_flag());
    events_[used_].record(device_.stream());
    return used_++;
  }

  const Device& device_;
  std::deque<c10::Event> events_;
  std::size_t used_ = 0;
  Stamp reached_ = 0;
};

}  // namespace caravan::train::gpu
