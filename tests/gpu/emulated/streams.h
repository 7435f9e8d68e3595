#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <cstdint>

// Streams and events, as vector clocks.
namespace caravan::emulated {

/// The default stream and two pools of 32, as in PyTorch.
inline constexpr int kStreams = 65;

/// For each stream of a device, how many pieces of its work are known to have ended.
using Clock = std::array<std::uint64_t, kStreams>;
void merge(Clock& clock, const Clock& other);

/// A piece of work's place on its stream. It starts after all that `clock` counts.
struct Moment {
  int device;
  int stream;
  Clock clock;

  std::uint64_t tick() const { return clock[stream]; }
};

int current_device();
c10::Stream current_stream(int device);
Moment enqueue(c10::Stream stream);
/// The calling thread waits for all that the stream has been given.
void wait_for(c10::Stream stream, const char* why);

}  // namespace caravan::emulated
