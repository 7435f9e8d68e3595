#pragma once

#include <optional>
#include <utility>

#include "base/stopwatch.h"
#include "schedule/phases.h"

namespace caravan::train {

/// Charges time to the innermost phase that is open.
class PhaseClock {
 public:
  class [[nodiscard]] Scope {
   public:
    Scope(PhaseClock& clock, schedule::Phase phase) : clock_(clock), outer_(clock.switch_to(phase)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { clock_.switch_to(outer_); }

   private:
    PhaseClock& clock_;
    std::optional<schedule::Phase> outer_;
  };

  Scope enter(schedule::Phase phase) { return {*this, phase}; }
  /// The times so far. It starts again from zero.
  schedule::PhaseTimes take() { return std::exchange(times_, {}); }

 private:
  std::optional<schedule::Phase> switch_to(std::optional<schedule::Phase> phase) {
    const Seconds elapsed = stopwatch_.lap();
    if (current_) times_[*current_] += elapsed;
    return std::exchange(current_, phase);
  }

  Stopwatch stopwatch_;
  std::optional<schedule::Phase> current_;
  schedule::PhaseTimes times_;
};

}  // namespace caravan::train
