#pragma once

#include <algorithm>
#include <chrono>

#include "base/units.h"

namespace caravan::comm {

/// Waits are counted in slices of at most this, so hours for which the whole job was suspended count as one.
inline constexpr Seconds kSlice{0.1};

/// Calls `wait(duration)` until it returns true or `timeout` is used up, and returns which.
template <typename Wait>
bool wait_in_slices(Seconds timeout, Wait wait) {
  for (Seconds used; used < timeout; used += kSlice) {
    if (wait(std::chrono::duration<double>(std::min(kSlice, timeout - used).value()))) return true;
  }
  return false;
}

}  // namespace caravan::comm
