#include "gpu/emulated/streams.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

#include "gpu/emulated/settings.h"
#include "gpu/emulated/trace.h"

namespace caravan::emulated {
namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;

std::mutex g_mutex;
std::array<std::array<Clock, kStreams>, kMostDevices> g_clocks;
std::array<std::array<std::atomic<int>, 2>, kMostDevices> g_taken_from_pools;

thread_local int t_device = 0;
thread_local std::array<c10::StreamId, kMostDevices> t_streams{};
/// What this thread has seen end. All that it queues afterwards comes later.
thread_local std::array<Clock, kMostDevices> t_seen{};

struct Event {
  int device = 0;
  Clock clock{};
  bool timed = false;
  std::chrono::steady_clock::time_point time;
};

int index_of(c10::Device device) { return device.has_index() ? device.index() : t_device; }
c10::Device device_at(int index) { return {kType, static_cast<c10::DeviceIndex>(index)}; }
c10::Stream stream_of(int device, c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, device_at(device), id); }
Clock& clock_of(c10::Stream stream) { return g_clocks.at(stream.device_index()).at(stream.id()); }

class Guard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kMostDevices; }
  c10::Device getDevice() const override { return device_at(t_device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return device_at(std::exchange(t_device, index_of(device)));
  }
  void setDevice(c10::Device device) const override { t_device = index_of(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { t_device = index_of(device); }

  c10::Stream getStream(c10::Device device) const override { return current_stream(index_of(device)); }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream_of(index_of(device), 0); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool urgent) const override {
    const int pool = urgent ? 1 : 0;
    return stream_of(index_of(device), 1 + 32 * pool + g_taken_from_pools.at(index_of(device)).at(pool)++ % 32);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_of(stream.device_index(), std::exchange(t_streams.at(stream.device_index()), stream.id()));
  }
  void synchronizeStream(const c10::Stream& stream) const override { wait_for(stream, "stream"); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag flag) const override {
    if (*event == nullptr) *event = new Event;
    const std::lock_guard lock(g_mutex);
    *static_cast<Event*>(*event) = {stream.device_index(), clock_of(stream), flag != c10::EventFlag::PYTORCH_DEFAULT,
                                    std::chrono::steady_clock::now()};
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    require(of(event).device == stream.device_index(), "a stream waits for another device's event");
    const std::lock_guard lock(g_mutex);
    merge(clock_of(stream), of(event).clock);
  }
  bool queryEvent(void* event) const override {
    merge(t_seen.at(of(event).device), of(event).clock);
    return true;
  }
  void synchronizeEvent(void* event) const override {
    if (!has_ended(of(event))) trace({of(event).device, "wait", "event"});
    queryEvent(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    require(of(start).timed && of(end).timed, "an event was not made for timing");
    require(has_ended(of(start)) && has_ended(of(end)), "an event is timed before the host has waited for it");
    return std::chrono::duration<double, std::milli>(of(end).time - of(start).time).count();
  }

 private:
  static const Event& of(void* event) { return *static_cast<Event*>(event); }
  static bool has_ended(const Event& event) {
    return std::ranges::equal(event.clock, t_seen.at(event.device), std::less_equal<>());
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace

void merge(Clock& clock, const Clock& other) {
  for (int stream = 0; stream < kStreams; ++stream) clock[stream] = std::max(clock[stream], other[stream]);
}

int current_device() { return t_device; }

c10::Stream current_stream(int device) { return stream_of(device, t_streams.at(device)); }

Moment enqueue(c10::Stream stream) {
  const std::lock_guard lock(g_mutex);
  Clock& clock = clock_of(stream);
  merge(clock, t_seen.at(stream.device_index()));
  ++clock.at(stream.id());
  return {stream.device_index(), static_cast<int>(stream.id()), clock};
}

void wait_for(c10::Stream stream, const char* why) {
  trace({stream.device_index(), "wait", why});
  const std::lock_guard lock(g_mutex);
  merge(t_seen.at(stream.device_index()), clock_of(stream));
}

}  // namespace caravan::emulated
