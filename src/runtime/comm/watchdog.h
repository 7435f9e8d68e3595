#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string_view>
#include <thread>

#include "base/units.h"

namespace caravan::comm {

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

}  // namespace caravan::comm
