#pragma once

#include <algorithm>
#include <chrono>

#include "base/units.h"

namespace caravan::comm {

/// Calls `wait(duration)` until it returns true or `timeout` is used up, and returns which. Each call counts as the
/// short time that it was given, so hours for which the whole job was suspended count as one slice.
template <typename Wait>
bool wait_in_slices(Seconds timeout, Wait wait) {
  constexpr Seconds kSlice{0.1};
  for (Seconds used; used < timeout; used += kSlice) {
    if (wait(std::chrono::duration<double>(std::min(kSlice, timeout - used).value()))) return true;
  }
  return false;
}

}  // namespace caravan::comm
