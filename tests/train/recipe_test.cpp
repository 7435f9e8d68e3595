#include "runtime/train/recipe.h"

#include "support.h"

namespace caravan::train {
namespace {

TEST(Recipe, SchedulesWarmUpAndEndAtATenth) {
  Recipe recipe{.steps = 110, .learning_rate = 1, .warmup = 9};
  EXPECT_DOUBLE_EQ(recipe.rate_at(3), 1.0 / 3);
  EXPECT_DOUBLE_EQ(recipe.rate_at(10), 1);
  EXPECT_DOUBLE_EQ(recipe.rate_at(60), 0.55);
  EXPECT_DOUBLE_EQ(recipe.rate_at(110), 0.1);
  recipe.schedule = LrSchedule::WarmupStableDecay;
  EXPECT_DOUBLE_EQ(recipe.rate_at(88), 1);
  EXPECT_DOUBLE_EQ(recipe.rate_at(99), 0.55);
  recipe.schedule = LrSchedule::Constant;
  EXPECT_DOUBLE_EQ(recipe.rate_at(110), 1);
}

Recipe resumed(const Recipe& earlier, int step, Recipe later) {
  later.continue_from(earlier, step);
  return later;
}

TEST(Recipe, OtherStepsFallFromTheRateThatWasReached) {
  for (const LrSchedule schedule : {LrSchedule::Cosine, LrSchedule::WarmupStableDecay}) {
    const Recipe first{.steps = 300, .learning_rate = 1, .schedule = schedule, .warmup = 15};
    for (const auto& [step, steps] : {std::pair{15, 600}, {100, 600}, {280, 600}, {300, 600}, {100, 200}}) {
      const Recipe later =
          resumed(first, step, {.steps = steps, .learning_rate = 1, .schedule = schedule, .warmup = 15});
      double before = first.rate_at(step);
      for (int next = step + 1; next <= steps; before = later.rate_at(next++)) {
        EXPECT_LE(later.rate_at(next), before + 1e-12);
        EXPECT_GT(later.rate_at(next), before - 0.03);
      }
      EXPECT_DOUBLE_EQ(before, 0.1);
    }
  }
}

TEST(Recipe, AnUnchangedScheduleKeepsItsCourse) {
  const Recipe first{.steps = 300, .learning_rate = 1, .warmup = 15};
  EXPECT_EQ(resumed(first, 100, first).rate_at(200), first.rate_at(200));
  const Recipe longer{.steps = 600, .learning_rate = 1, .warmup = 15};
  EXPECT_EQ(resumed(first, 5, longer).rate_at(200), longer.rate_at(200));
  const Recipe second = resumed(first, 200, longer);
  EXPECT_EQ(resumed(second, 250, longer).rate_at(400), second.rate_at(400));
  EXPECT_DOUBLE_EQ(second.rate_at(3), 0.2);
  EXPECT_DOUBLE_EQ(second.rate_at(150), first.rate_at(200));
}

TEST(Recipe, ALaterWarmUpRisesFromTheRateThatWasReached) {
  const Recipe first{.steps = 300, .learning_rate = 1, .warmup = 15};
  const Recipe later = resumed(first, 300, {.steps = 600, .learning_rate = 1, .warmup = 390});
  EXPECT_NEAR(later.rate_at(301), 0.11, 1e-12);
  EXPECT_DOUBLE_EQ(later.rate_at(391), 1);
  EXPECT_DOUBLE_EQ(later.rate_at(600), 0.1);
  EXPECT_DOUBLE_EQ(
      resumed(first, 300, {.steps = 600, .learning_rate = 1, .schedule = LrSchedule::Constant}).rate_at(301), 1);
}

}  // namespace
}  // namespace caravan::train
