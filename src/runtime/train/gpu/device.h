#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <memory>

#include "runtime/train/gpu/driver.h"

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

}  // namespace caravan::train::gpu
