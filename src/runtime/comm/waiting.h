#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string_view>
#include <thread>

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

/// Puts a deadline on blocking calls into a library. A thread inside such a call can be neither stopped nor left
/// behind by an exception, so a late one ends the process; the launcher then ends the other ranks.
class Watchdog {
 public:
  /// With an infinite `timeout` it starts no thread.
  explicit Watchdog(Seconds timeout);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// `what` completes "waiting for all ranks to". One call at a time.
  void guard(std::string_view what, const std::function<void()>& call);

 private:
  void watch();
  void set(std::string_view what);

  Seconds timeout_;
  std::mutex mutex_;
  std::condition_variable closed_;
  bool closing_ = false;
  std::string_view what_;
  Seconds waited_;
  std::thread thread_;
};

// How a thread that polls for a message spends the time between polls.

/// Declares that the calling thread shares its core with the rank's computing, except while `awaited` is true.
/// It then polls seldom, and asks the scheduler to let it in promptly when it wakes.
void work_in_background(const std::atomic<bool>* awaited);

/// After a poll that found nothing, `waited` into the wait.
void pause_between_polls(Seconds waited);

}  // namespace caravan::comm
