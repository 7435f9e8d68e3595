#include "search/search.h"

#include <rapidcheck.h>

#include "estimate/estimator.h"
#include "estimate/problems.h"
#include "search/remedies.h"
#include "support.h"

namespace caravan::search {
namespace {

using estimate::problem;

TEST(Search, PruningNeverChangesTheAnswer) {
  rc::detail::TestParams params = rc::detail::configuration().testParams;
  params.maxSuccess = 25;
  const auto pick = [](auto... values) { return *rc::gen::resize(100, rc::gen::element(values...)); };
  const auto property = [&] {
    const int gpus = pick(1, 2, 4, 6);
    auto job = problem(pick("tiny-moe", "qwen3-0.6b", "mixtral-8x7b", "deepseek-v3", "gpt-oss-20b"),
                       {gpus, 1024, gpus * pick(1, 3, 71)}, pick("dgx-h100", "frontier", "pcie-l40s"),
                       pick("generic", "megatron", "torchtitan", "nanotron", "deepspeed"));
    job.model.layers.resize(pick(2, 4));
    job.cluster.accelerator.memory = pick(4, 12, 80) * kGiB;
    job.software.routing = pick(layout::Routing::Balanced, layout::Routing::Dropless);
    const auto layouts = [&](Mode mode) {
      std::vector<std::string> flags;
      for (const estimate::Plan& plan : search(job, {.etp = 1}, 3, mode).plans) flags.push_back(as_flags(plan.layout));
      return flags;
    };
    RC_ASSERT(layouts(Mode::Pruned) == layouts(Mode::Exhaustive));
  };
  EXPECT_TRUE(rc::detail::checkTestable(property, rc::detail::TestMetadata{}, params).is<rc::detail::SuccessResult>());
}

TEST(Search, KeepsWhatTheUserFixed) {
  const Ranking ranking = search(problem("mixtral-8x7b", {32, 4096, 64}), {.pp = 8}, 50);
  for (const estimate::Plan& plan : ranking.plans) EXPECT_EQ(plan.layout.pp, 8);
  EXPECT_REFUSED(search(problem("mixtral-8x7b", {32, 4096, 64}), {.pp = 5}, 1), "--pp 5 does not divide");
}

TEST(Remedies, ReallyFit) {
  auto job = problem("qwen3-235b-a22b", {8, 4096, 256});
  ASSERT_FALSE(search(job, {}, 1).plans[0].fits());
  const std::vector<Remedy> remedies = find_remedies(job);
  ASSERT_FALSE(remedies.empty());
  job.job = remedies[0].job;
  EXPECT_TRUE(estimate::Estimator(job).estimate(remedies[0].plan.layout).fits());
}

}  // namespace
}  // namespace caravan::search
