#include "train/dataset.h"

#include <set>

#include "support.h"
#include "train/recipe.h"

namespace caravan::train {
namespace {

TEST(Permuted, VisitsEveryIndexOnceInAnOrderThatFollowsTheSeed) {
  for (const std::int64_t count : {1, 2, 3, 16, 17, 1000}) {
    std::set<std::int64_t> seen;
    for (std::int64_t i = 0; i < count; ++i) seen.insert(permuted(i, count, 7));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
  int same = 0;
  for (int i = 0; i < 1000; ++i) same += permuted(i, 1000, 1) == permuted(i, 1000, 2) ? 1 : 0;
  EXPECT_LT(same, 10);
}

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

}  // namespace
}  // namespace caravan::train
