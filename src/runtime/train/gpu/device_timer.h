#pragma once

#include <deque>

#include "runtime/train/gpu/device.h"
#include "runtime/train/phase_clock.h"

namespace caravan::train::gpu {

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
