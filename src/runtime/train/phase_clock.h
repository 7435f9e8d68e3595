#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/stopwatch.h"
#include "schedule/phases.h"

namespace caravan::train {

/// Times points in a rank's work. This one is the CPU's. A GPU gets to a point long after the host has queued it.
class Timer {
 public:
  using Stamp = std::size_t;

  virtual ~Timer() = default;
  /// Forgets all stamps.
  virtual void restart() { times_.clear(), stopwatch_.lap(); }
  virtual Stamp stamp() { return times_.push_back(stopwatch_.elapsed()), times_.size() - 1; }
  /// Since the restart. It waits until the device has got there.
  virtual Seconds read(Stamp stamp) { return times_.at(stamp); }

 private:
  Stopwatch stopwatch_;
  std::vector<Seconds> times_;
};

/// Charges time to the innermost phase that is open.
class PhaseClock {
 public:
  class [[nodiscard]] Scope {
   public:
    Scope(PhaseClock& clock, schedule::Phase phase) : clock_(clock), outer_(clock.switch_to(phase)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    /// A GPU that has failed refuses a stamp too.
    ~Scope() noexcept(false) {
      if (std::uncaught_exceptions() == 0) clock_.switch_to(outer_);
    }

   private:
    PhaseClock& clock_;
    std::optional<schedule::Phase> outer_;
  };

  explicit PhaseClock(std::unique_ptr<Timer> timer = std::make_unique<Timer>()) : timer_(std::move(timer)) {}

  Timer& timer() const { return *timer_; }
  void restart() { timer_->restart(), switches_.clear(); }
  Scope enter(schedule::Phase phase) { return {*this, phase}; }

  /// Since the restart.
  schedule::PhaseTimes times() const {
    schedule::PhaseTimes times;
    Seconds end;
    // From the last on, so that only the first reading waits.
    for (auto each = switches_.rbegin(); each != switches_.rend(); ++each) {
      const Seconds start = timer_->read(each->stamp);
      if (each->to && each != switches_.rbegin()) times[*each->to] += end - start;
      end = start;
    }
    return times;
  }

 private:
  struct Switch {
    std::optional<schedule::Phase> to;
    Timer::Stamp stamp;
  };

  std::optional<schedule::Phase> switch_to(std::optional<schedule::Phase> phase) {
    const auto before = switches_.empty() ? std::nullopt : switches_.back().to;
    switches_.push_back({phase, timer_->stamp()});
    return before;
  }

  std::unique_ptr<Timer> timer_;
  std::vector<Switch> switches_;
};

}  // namespace caravan::train
