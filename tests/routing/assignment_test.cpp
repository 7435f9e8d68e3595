#include "routing/assignment.h"

#include "support.h"

namespace caravan::routing {
namespace {

using testing::ElementsAre;

TEST(Assign, SortsChoicesByTheSlotOfTheirExpert) {
  const Placement placement({ExpertId(2), ExpertId(0), ExpertId(3), ExpertId(1)}, 2);
  const std::int64_t choices[] = {0, 2, 1, 0, 2, 0};
  const Assignment assignment = assign(choices, 2, placement);
  EXPECT_THAT(assignment.counts(), ElementsAre(2, 3, 0, 1));
  EXPECT_THAT(assignment.rows, ElementsAre(0, 2, 0, 1, 2, 1));
  EXPECT_THAT(assignment.weights, ElementsAre(1, 4, 0, 3, 5, 2));
  EXPECT_THAT(totals_by_member(assignment.counts(), 2), ElementsAre(5, 1));
}

TEST(Assign, RegroupsRowsFromSeveralSenders) {
  const std::int64_t counts[] = {1, 2, 0, 0, 2, 1};
  const Assignment assignment = assign_received(counts, 2);
  EXPECT_THAT(assignment.offsets, ElementsAre(0, 3, 6));
  EXPECT_THAT(assignment.rows, ElementsAre(0, 3, 4, 1, 2, 5));
}

}  // namespace
}  // namespace caravan::routing
