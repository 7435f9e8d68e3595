#include "train/recipe.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace caravan::train {

double Recipe::rate_at(int step) const {
  constexpr double kFloor = 0.1;
  if (step <= warmup) return learning_rate * step / warmup;
  const auto progress_from = [&](int start) { return std::max(step - start, 0) / std::max<double>(steps - start, 1); };
  double fallen = 0;
  if (schedule == LrSchedule::Cosine) fallen = (1 - std::cos(std::numbers::pi * progress_from(warmup + 1))) / 2;
  if (schedule == LrSchedule::WarmupStableDecay) fallen = progress_from(std::max(steps - steps / 5, warmup));
  return learning_rate * std::lerp(1, kFloor, fallen);
}

}  // namespace caravan::train
