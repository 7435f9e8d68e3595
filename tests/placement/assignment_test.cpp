#include "placement/placement.h"

#include "support.h"

namespace caravan::placement {
namespace {

using testing::ElementsAre;

TEST(Assign, SortsRoutesBySlotAndKeepsTheirOrder) {
  const Assignment assignment = assign(std::vector{1, 0, 3, 1, 0, 1, kDropped, kDropped}, 2, 4);
  EXPECT_THAT(assignment.offsets, ElementsAre(0, 2, 5, 5, 6));
  EXPECT_THAT(assignment.rows, ElementsAre(0, 2, 0, 1, 2, 1));
  EXPECT_THAT(assignment.weights, ElementsAre(1, 4, 0, 3, 5, 2));
}

TEST(Assign, CapacityKeepsTheHeaviestChoices) {
  std::vector<int> choices{0, 0, 1, 0};
  drop_over_capacity(choices, std::vector{0.5F, 0.2F, 0.1F, 0.9F}, 2, 2);
  EXPECT_THAT(choices, ElementsAre(0, kDropped, 1, 0));
}

}  // namespace
}  // namespace caravan::placement
