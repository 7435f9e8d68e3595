#include "runtime/comm/watchdog.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "runtime/comm/deadline.h"

namespace caravan::comm {

Watchdog::Watchdog(Seconds timeout) : timeout_(timeout) {
  if (std::isfinite(timeout.value())) thread_ = std::thread([this] { watch(); });
}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  closed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::set(std::string_view what) {
  const std::lock_guard lock(mutex_);
  what_ = what;
  waited_ = {};
}

void Watchdog::guard(std::string_view what, const std::function<void()>& call) {
  set(what);
  try {
    call();
  } catch (...) {
    set({});
    throw;
  }
  set({});
}

void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  while (!closed_.wait_for(lock, std::chrono::duration<double>(kSlice.value()), [&] { return closing_; })) {
    if (what_.empty() || (waited_ += kSlice) <= timeout_) continue;
    const auto message =
        fmt::format("caravan: no answer within {} while waiting for all ranks to {}\n", to_string(timeout_), what_);
    static_cast<void>(std::fputs(message.c_str(), stderr));
    std::_Exit(static_cast<int>(ExitCode::Failed));
  }
}

}  // namespace caravan::comm
