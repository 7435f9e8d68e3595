#include "data/blend.h"

#include <gtest/gtest.h>

#include <numeric>

namespace caravan::data {
namespace {

TEST(Blend, EachSourceIsNearItsShareAtEveryPosition) {
  std::vector<double> many(37);
  std::iota(many.begin(), many.end(), 0.01);
  for (const std::vector<double>& weights : {std::vector{3.0}, {7, 2, 1}, {0.999, 0.001}, {1, 1, 1, 1}, many}) {
    const Blend blend(weights);
    const double total = std::reduce(weights.begin(), weights.end());
    std::vector<std::int64_t> counts(weights.size());
    for (std::int64_t position = 0; position < 8000; ++position) {
      ASSERT_EQ(blend.counts_before(position), counts);
      const auto [source, before] = blend.at(position);
      ASSERT_EQ(before, counts.at(source)++);
      ASSERT_NEAR(static_cast<double>(before), static_cast<double>(position) * weights[source] / total, 2);
    }
  }
}

TEST(Blend, TheLongestRunDoesNotOverflow) {
  constexpr std::int64_t kFar = std::int64_t{1} << 56;
  EXPECT_EQ(Blend({3, 1}).counts_before(kFar), (std::vector{kFar / 4 * 3, kFar / 4}));
}

}  // namespace
}  // namespace caravan::data
