#include "runtime/train/recipe.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>

namespace caravan::train {
namespace {

/// How much of the way from the peak to the floor the schedule has gone.
double fallen_at(const Recipe& recipe, int step) {
  const auto progress = [&](double start, double end) {
    return std::clamp((step - start) / std::max(end - start, 1.0), 0.0, 1.0);
  };
  const std::optional<int> length = recipe.decay_steps;
  if (recipe.schedule == LrSchedule::Cosine) {
    const double end = length ? static_cast<double>(recipe.warmup) + *length : recipe.steps;
    return (1 - std::cos(std::numbers::pi * progress(recipe.warmup + 1, end))) / 2;
  }
  if (recipe.schedule == LrSchedule::WarmupStableDecay)
    return progress(std::max(recipe.steps - length.value_or(recipe.steps / 5), recipe.warmup), recipe.steps);
  return 0;
}

}  // namespace

double Recipe::rate_at(int step) const {
  const bool warms_up_again = anchor && anchor->step < warmup;
  if (anchor && step <= anchor->step)  // after a rollback
    return learning_rate * std::min(anchor->share, static_cast<double>(step) / std::max(warmup, 1));
  if (step <= warmup && warms_up_again)
    return learning_rate *
           std::lerp(anchor->share, 1, (step - anchor->step) / static_cast<double>(warmup - anchor->step));
  if (step <= warmup) return learning_rate * step / warmup;
  if (!anchor || warms_up_again) return learning_rate * std::lerp(1, floor, fallen_at(*this, step));
  const double before = fallen_at(*this, anchor->step);
  if (before >= 1) return learning_rate * floor;
  return learning_rate * std::lerp(anchor->share, floor, (fallen_at(*this, step) - before) / (1 - before));
}

std::optional<int> Recipe::warmup_after_trial(const Recipe& earlier, int step) const {
  constexpr int kShortest = 100;
  const int left = steps - step;
  const bool has_decayed = warmup <= step && earlier.rate_at(step) < earlier.learning_rate / 2;
  if (steps <= earlier.steps || schedule == LrSchedule::Constant || !has_decayed ||
      left / 4 < std::max(step, kShortest))
    return std::nullopt;
  return step + std::clamp(left / 20, kShortest, 2000);
}

void Recipe::continue_from(Recipe earlier, int step) {
  anchor = earlier.anchor;
  const auto course = [](const Recipe& one) {
    return std::tie(one.steps, one.schedule, one.warmup, one.floor, one.decay_steps);
  };
  if (course(*this) == course(earlier)) return;
  if (step < warmup && warmup == earlier.warmup) return;
  earlier.learning_rate = 1;
  anchor = {step, earlier.rate_at(step)};
  // A constant rate, and a warm-up that is cut short, are requests for the peak.
  if (step >= warmup && (schedule == LrSchedule::Constant || step < earlier.warmup)) anchor.reset();
}

}  // namespace caravan::train
