#include "runtime/comm/waiting.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/error.h"

namespace caravan::comm {
namespace {

using namespace std::chrono_literals;

thread_local const std::atomic<bool>* t_awaited = nullptr;

/// Since Linux 6.12 a thread that asks for short slices preempts one with longer ones. Older kernels ignore the wish.
void ask_for_short_slices() {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_ns, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0 || attributes.policy != SCHED_OTHER)
    return;
  attributes.slice_ns = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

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

void work_in_background(const std::atomic<bool>* awaited) {
  t_awaited = awaited;
  ask_for_short_slices();
}

void pause_between_polls(Seconds waited) {
  // A short wait is polled through, since the core has nothing else to do. A long one lets other processes have it.
  constexpr Seconds kSpin{2e-3};
  if (t_awaited != nullptr && !*t_awaited) {
    std::this_thread::sleep_for(200us);
  } else if (waited > kSpin) {
    std::this_thread::sleep_for(20us);
  }
}

}  // namespace caravan::comm
