#pragma once

#include <chrono>

#include "base/units.h"

namespace caravan {

class Stopwatch {
 public:
  Seconds elapsed() const { return between(start_, Clock::now()); }

  /// The time since the last lap, or since the start.
  Seconds lap() {
    const Clock::time_point previous = start_;
    start_ = Clock::now();
    return between(previous, start_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static Seconds between(Clock::time_point from, Clock::time_point to) {
    return Seconds(std::chrono::duration<double>(to - from).count());
  }

  Clock::time_point start_ = Clock::now();
};

}  // namespace caravan
