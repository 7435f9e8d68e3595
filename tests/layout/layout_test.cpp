#include <rapidcheck.h>

#include "framework/rules.h"
#include "layout/grid.h"
#include "layout/split.h"
#include "model/config.h"
#include "support.h"

namespace caravan::layout {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(SplitLayers, SparesTheFirstAndLastStage) {
  EXPECT_THAT(split_evenly(30, 4), ElementsAre(7, 8, 8, 7));
  EXPECT_THAT(split_evenly(2, 4), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(split_evenly(15, 4, 1), ElementsAre(4, 4, 4, 3));
  EXPECT_THAT(split_by_work(std::vector(8, 1.0), 3, 2), ElementsAre(6, 2));
}

TEST(SplitLayers, PlacesEveryLayerOnceAndInOrder) {
  EXPECT_TRUE(rc::check([] {
    const int layers = *rc::gen::inRange(1, 200);
    const int mtp_layers = *rc::gen::inRange(0, 4);
    const int chunks = *rc::gen::inRange(1, layers + mtp_layers + 3);
    int next = 0;
    for (const LayerRange range : ranges_from(split_evenly(layers, chunks, mtp_layers))) {
      RC_ASSERT(range.first == next);
      RC_ASSERT(range.count >= (chunks <= layers && mtp_layers == 0 ? 1 : 0));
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

std::string verdict(const Layout& layout, const model::Model& model, const std::string& framework) {
  return framework::Rulebook({48, 4096, 96}, model, framework::load_framework(framework))
      .broken_by(layout)
      .value_or("legal");
}

model::Model with_heads(std::int64_t heads, std::int64_t kv_heads) {
  return {.hidden = 128 * heads, .layers = {{model::Attention{heads, kv_heads, 128}}}};
}

TEST(Rules, TensorParallelismBeyondTheKvHeadsDependsOnTheFramework) {
  EXPECT_EQ(verdict({.tp = 8, .zero = 3}, with_heads(32, 2), "megatron"), "legal");
  EXPECT_THAT(verdict({.tp = 8, .zero = 3}, with_heads(32, 2), "torchtitan"), HasSubstr("these do: 1, 2"));
}

TEST(Rules, HeadsThatDoNotDivideNameTheDegreesThatDo) {
  EXPECT_THAT(verdict({.tp = 8}, with_heads(28, 4), "megatron"), testing::EndsWith("these do: 1, 2, 4, 28"));
}

TEST(Rules, FollowEachFramework) {
  const model::Model mixtral = model::load_model("mixtral-8x7b");
  EXPECT_THAT(verdict({.pp = 2, .zero = 2}, mixtral, "deepspeed"), HasSubstr("only up to --zero 1"));
  EXPECT_THAT(verdict({.tp = 2}, mixtral, "megatron"), HasSubstr("needs sequence parallelism"));
  EXPECT_THAT(verdict({.etp = 2}, mixtral, "torchtitan"), HasSubstr("has no --etp"));
  EXPECT_THAT(verdict({.pp = 2}, model::load_model("qwen3-0.6b"), "torchtitan"), HasSubstr("tied embeddings"));
  EXPECT_THAT(verdict({.cp = 3}, mixtral, "megatron"), HasSubstr("2 x --cp 3"));
  EXPECT_THAT(verdict({.tp = 2, .ep = 8, .zero = 3}, mixtral, "deepspeed"), HasSubstr("only without --tp"));
  EXPECT_THAT(verdict({.etp = 2}, model::load_model("gpt-oss-20b"), "megatron"), HasSubstr("experts with a bias"));
  EXPECT_THAT(
      verdict({.pp = 4, .vpp = 2, .micro_batch = 4, .schedule = ScheduleKind::Interleaved}, mixtral, "megatron"),
      HasSubstr("but there are 2"));
  EXPECT_THAT(verdict({.layers_per_chunk = {1}}, mixtral, "megatron"), HasSubstr("sums to 1, but the model has 32"));
  // Experts fold over all the ranks of a stage, however few the data-parallel ones.
  EXPECT_EQ(verdict({.tp = 8, .pp = 6, .ep = 8, .sequence_parallel = true}, mixtral, "megatron"), "legal");
}

TEST(Rules, ShowTheArithmeticThatFails) {
  const auto rule = [](const Layout& layout, const char* model = "mixtral-8x7b") {
    return verdict(layout, model::load_model(model), "caravan");
  };
  EXPECT_EQ(rule({.pp = 3, .ep = 8}), "legal");
  EXPECT_THAT(rule({.pp = 5}), HasSubstr("--pp 5 does not divide the 48"));
  EXPECT_THAT(rule({.pp = 48}), HasSubstr("the model has 32"));
  EXPECT_THAT(rule({.ep = 3}), HasSubstr("these do: 1, 2, 4, 8"));
  EXPECT_THAT(rule({.pp = 4, .ep = 8}), HasSubstr("the 12 ranks of a stage"));
  EXPECT_THAT(rule({.micro_batch = 4}), HasSubstr("--global-batch 96 is not a multiple"));
  EXPECT_THAT(rule({.offload = Offload::All}), HasSubstr("caravan has no --offload all"));
  EXPECT_THAT(rule({.ep = 2}, "qwen3-8b"), HasSubstr("needs experts"));
}

}  // namespace
}  // namespace caravan::layout
