#include <rapidcheck.h>

#include "layout/grid.h"
#include "layout/rules.h"
#include "model/config.h"
#include "support.h"

namespace caravan::layout {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(SplitLayers, SparesTheFirstAndLastStage) {
  std::vector<int> counts;
  for (const LayerRange range : split_layers(30, 4)) counts.push_back(range.count);
  EXPECT_THAT(counts, ElementsAre(7, 8, 8, 7));
}

TEST(SplitLayers, PlacesEveryLayerOnceAndInOrder) {
  EXPECT_TRUE(rc::check([] {
    const int layers = *rc::gen::inRange(1, 200);
    int next = 0;
    for (const LayerRange range : split_layers(layers, *rc::gen::inRange(1, layers + 1))) {
      RC_ASSERT(range.first == next);
      RC_ASSERT(range.count >= 1);
      next = range.end();
    }
    RC_ASSERT(next == layers);
  }));
}

TEST(Grid, KeepsExpertGroupsOnNeighbouringRanks) {
  const Grid grid({.pp = 2, .ep = 2}, {.gpus = 8});
  EXPECT_THAT(members(grid.expert(), Rank(5)), ElementsAre(Rank(4), Rank(5)));
  EXPECT_THAT(members(grid.expert_data(), Rank(5)), ElementsAre(Rank(5), Rank(7)));
  EXPECT_THAT(members(grid.pipeline(), Rank(5)), ElementsAre(Rank(1), Rank(5)));
}

TEST(Rules, ShowTheArithmeticThatFails) {
  const auto rule = [](const Layout& layout, const char* model = "mixtral-8x7b") {
    return broken_rule(layout, {48, 4096, 96}, model::load_model(model), load_framework("caravan")).value_or("legal");
  };
  EXPECT_EQ(rule({.pp = 3, .ep = 8}), "legal");
  EXPECT_THAT(rule({.pp = 5}), HasSubstr("--pp 5 does not divide the 48"));
  EXPECT_THAT(rule({.pp = 48}), HasSubstr("the model has 32"));
  EXPECT_THAT(rule({.ep = 3}), HasSubstr("these do: 1, 2, 4, 8"));
  EXPECT_THAT(rule({.pp = 4, .ep = 8}), HasSubstr("the 12 ranks of a stage"));
  EXPECT_THAT(rule({.micro_batch = 4}), HasSubstr("--global-batch 96 is not a multiple"));
  EXPECT_THAT(rule({.zero = 3}), HasSubstr("caravan has no --zero 3"));
  EXPECT_THAT(rule({.ep = 2}, "qwen3-8b"), HasSubstr("needs experts"));
}

}  // namespace
}  // namespace caravan::layout
