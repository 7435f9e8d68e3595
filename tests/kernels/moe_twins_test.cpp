// The kernels of a mixture of experts, each against its plain twin.
#include <ATen/ops/arange.h>
#include <gmock/gmock.h>

#include "base/names.h"
#include "kernels/twins.h"
#include "runtime/kernels/experts.h"
#include "runtime/kernels/router.h"
#include "runtime/kernels/swiglu.h"
#include "runtime/kernels/transfer.h"

namespace caravan::kernels {
namespace {

using testing::ElementsAre;

constexpr Twins kIndices{.bf16_error = 0};

TEST(Twins, SortingOverManyTilesAndWithMoreKeysThanRoutes) {
  constexpr Index kShapes[][3] = {{0, 2, 3}, {3, 1, 700}, {100, 3, 5}, {1100, 8, 128}};
  for (const auto& shape : kShapes) {
    const auto kernel = [&](Trial& trial) {
      const at::Tensor keys = trial.routes(shape[0], shape[1], shape[2], 4);
      const Permutation sorted = sort_by_key(trial.path, keys, static_cast<int>(shape[2]));
      return Tensors{sorted.places_RW, sorted.ends, sorted.sources.slice(0, 0, sorted.ends[-1].item<int>())};
    };
    expect_twins(kernel, kIndices);
  }
}

TEST(Twins, PermuteAndCombine) {
  for (const Index width : {1, 37, 520}) {
    expect_twins([=](Trial& trial) {
      const at::Tensor keys = trial.routes(60, 6, 9, 3);
      const Permutation sorted = sort_by_key(trial.path, keys, 9, keys.ge(0).sum().item<Index>());
      return Tensors{permute(trial.path, trial({60, width}), sorted),
                     combine(trial.path, trial({sorted.size(), width}), sorted)};
    });
  }
}

TEST(Twins, CombineSumsInFp32) {
  expect_twins([](Trial& trial) {
    // In bf16, 256 + 1 is 256.
    const at::Tensor copies = upload(std::vector<float>{256, 1, 1, 1, 1}, trial.device).to(trial.type).unsqueeze(1);
    const at::Tensor keys = upload(std::vector{0, 1, 2, 3, 4}, trial.device).unsqueeze(0);
    const at::Tensor sum = combine(trial.path, copies, sort_by_key(trial.path, keys, 5));
    EXPECT_EQ(sum.item<float>(), 260);
    return Tensors{sum};
  });
}

TEST(Twins, SwigluWithEveryActivation) {
  for (const Activation activation : all_values<Activation>()) {
    for (const Index width : {21, 264}) {
      expect_twins([=](Trial& trial) {
        const Swiglu swiglu{trial.path, activation};
        const at::Tensor gate_up = trial({19, 2 * width}, 2);
        const at::Tensor out = swiglu.forward(gate_up);
        const at::Tensor dout = trial({19, width});
        swiglu.backward(gate_up, dout);
        return Tensors{out, gate_up, dout};
      });
    }
  }
}

TEST(Twins, ExpertsWithIdleOnesWithDroppedRoutesAndWithNoRows) {
  constexpr Index kShapes[][3] = {{0, 144, 24}, {1, 144, 24}, {150, 140, 21}, {150, 144, 24}};
  for (const auto& shape : kShapes) {
    for (const bool counted : {false, true}) {
      if (shape[0] == 0 && !counted) continue;  // only a dispatch can bring no rows, and it counts them
      const auto kernel = [&, rows = shape[0], hidden = shape[1], width = shape[2]](Trial& trial) {
        Routes routes{trial.routes(rows, 2, 4, 9).add_(1).mul_(2).sub_(2).clamp_min_(-1), 8};
        for (int slot = 0; counted && slot < 8; ++slot)
          routes.counts.push_back(routes.slots_RW.eq(slot).sum().item<Index>());
        const ExpertMatrices matrices{trial({8, 2 * width, hidden}, 0.1), trial({8, hidden, width})};
        const auto pass = ExpertPass::make(
            trial.path, {Activation::Silu, matrices, routes, trial({rows, hidden}), trial.fp32({rows, 2})});
        const at::Tensor out = pass->forward();
        const auto [dx, dweights] = pass->backward(trial({rows, hidden}));
        const ExpertMatrices sums{trial.fp32({8, 2 * width, hidden}), trial.fp32({8, hidden, width})};
        pass->add_weight_gradients(sums);
        return Tensors{out, dx, dweights, sums.gate_up_E2FD, sums.down_EDF};
      };
      expect_twins(kernel, {.bf16_error = 0.03});
    }
  }
}

TEST(Twins, ExpertsWithBiasesAndAClamp) {
  for (const Index width : {21, 24}) {
    const auto kernel = [=](Trial& trial) {
      const Routes routes{trial.routes(150, 2, 4, 9), 5};
      const ExpertMatrices matrices{trial({5, 2 * width, 48}, 0.1), trial({5, 48, width}), trial({5, 2 * width})};
      const at::Tensor weights = trial.fp32({150, 2});
      const auto pass = ExpertPass::make(
          trial.path, {Activation::Silu, matrices, routes, trial({150, 48}), weights, Clamp{1.5F, 1.702F}});
      const OutputBias bias(trial.path, trial({5, 48}), routes, weights);
      const at::Tensor out = pass->forward();
      bias.add_to(out);
      const at::Tensor dout = trial({150, 48});
      const auto [dx, dweights] = pass->backward(dout);
      bias.add_weights_gradient(dweights, dout);
      const ExpertMatrices sums{trial.fp32({5, 2 * width, 48}), trial.fp32({5, 48, width}), trial.fp32({5, 2 * width})};
      pass->add_weight_gradients(sums);
      const at::Tensor dbias = trial.fp32({5, 48});
      bias.add_gradient(dbias, dout);
      return Tensors{out, dx, dweights, sums.gate_up_E2FD, sums.down_EDF, sums.gate_up_bias_E2F, dbias};
    };
    // Rounding decides on which side of the limit some values lie.
    expect_twins(kernel, {.bf16_error = 0.15});
  }
}

TEST(Twins, EveryKindOfRouter) {
  const std::pair<Index, Router> routers[] = {
      {8, {.top_k = 2}},
      {128, {.top_k = 8, .normalize = true}},
      {70, {.top_k = 40, .sigmoid = true, .scale = 1.5F}},
      {256, {.top_k = 8, .sigmoid = true, .normalize = true, .scale = 2.5F, .groups = 8, .open_groups = 4}},
      {24, {.top_k = 4, .groups = 6, .open_groups = 2, .groups_by_best = true}},
      {80, {.top_k = 3, .sigmoid = true, .groups = 40, .open_groups = 2}}};
  for (const auto& each : routers) {
    expect_twins([&](Trial& trial) {
      Router router = each.second;
      std::tie(router.path, router.seq, router.sequences, router.first_token) = std::tuple(trial.path, 14, 4, 21);
      // Thirds, so that no two logits are equal, as in bf16 some would be.
      const auto distinct = [&] { return trial.fp32({35, each.first}).add_(trial.fp32({35, each.first}), 1.0 / 300); };
      const Router::Routed routed =
          router.forward(distinct(), router.sigmoid ? trial.fp32({each.first}, 0.1) : at::Tensor());
      const auto [dlogits, balance] = router.backward(routed, trial.fp32({35, router.top_k}), {0.3, 0.7}, trial.type);
      return Tensors{routed.scores_TE,
                     routed.choices,
                     routed.weights,
                     routed.counts_BE,
                     dlogits,
                     balance,
                     drop_over_capacity(trial.path, routed, 7, 2)};
    });
  }
}

TEST(Twins, CapacityKeepsTheEarlierOfEqualChoices) {
  const auto kernel = [](Trial& trial) {
    const Router::Routed routed{trial.fp32({600, 5}), trial.routes(600, 2, 5, 1 << 30),
                                trial.between(0, 3, {600, 2}, at::kFloat)};
    return Tensors{drop_over_capacity(trial.path, routed, 200, 60)};
  };
  expect_twins(kernel, kIndices);
}

TEST(Twins, LogitsThatAreNotNumbersStillChooseDifferentExperts) {
  const auto kernel = [](Trial& trial) {
    const Router router{.path = trial.path, .top_k = 4, .sigmoid = true, .groups = 4, .open_groups = 2, .seq = 3};
    const at::Tensor choices = std::get<0>(router.forward(trial.fp32({3, 8}).fill_(NAN), {}).choices.cpu().sort(1));
    EXPECT_TRUE(choices.min().item<int>() >= 0 && choices.max().item<int>() < 8 &&
                choices.diff().min().item<int>() > 0);
    return Tensors{};
  };
  expect_twins(kernel, kIndices);
}

TEST(Twins, CopiesOfAnExpertTakeTokensInTurnAndSlicesTakeThemAll) {
  const placement::Placement placement({{ExpertId(0)}, {ExpertId(1), ExpertId(0)}}, 2, 1);
  const auto kernel = [&](Trial& trial) {
    const at::Tensor choices = upload(std::vector{0, 0, 1, 0, -1}, trial.device).unsqueeze(1);
    const auto slots = [&](int member, int slices) {
      return download<int>(SlotTable(placement, member, slices, trial.device).routes_of(trial.path, choices).slots_RW);
    };
    EXPECT_THAT(slots(0, 1), ElementsAre(0, 3, 2, 3, -1));
    EXPECT_THAT(slots(1, 1), ElementsAre(3, 0, 2, 0, -1));
    EXPECT_THAT(slots(0, 2), ElementsAre(0, 2, 5, 7, 4, 6, 5, 7, -1, -1));
    return Tensors{};
  };
  expect_twins(kernel, kIndices);
}

TEST(Twins, AHopSendsARowOnceToEachHolder) {
  const auto kernel = [](Trial& trial) {
    // Two tokens of member 0, on 2 nodes of 2 members with one expert each. The other node's rows go through member 2.
    const Routes routes{upload(std::vector{1, 2, 3, 0, 1, 3}, trial.device).view({2, 3}), 4};
    const Hop hop{trial.path, upload(std::vector{0, 1, 2, 2}, trial.device), true};
    const Hop::Counts counts = hop.count(routes);
    EXPECT_THAT(counts.by_holder, ElementsAre(1, 2, 2, 0));
    EXPECT_THAT(counts.by_member, ElementsAre(1, 2, 1, 2));
    EXPECT_THAT(download<int>(hop.slots_of_copies(routes, hop.sort(routes, 5), false)),
                ElementsAre(0, -1, -1, 1, -1, -1, -1, 1, -1, -1, 2, 3, -1, -1, 3));
    return Tensors{};
  };
  expect_twins(kernel, kIndices);
}

TEST(Twins, HopsFlatAndDeduplicated) {
  for (const bool deduplicate : {false, true}) {
    const auto kernel = [=](Trial& trial) {
      const Routes routes{trial.routes(300, 5, 24, 5), 24};
      const Hop hop{trial.path, upload(std::vector{0, 1, 3, 3, 5, 5}, trial.device), deduplicate};
      const Hop::Counts counts = hop.count(routes);
      const Permutation copies = hop.sort(routes, std::reduce(counts.by_holder.begin(), counts.by_holder.end()));
      return Tensors{upload(counts.by_holder, at::kCPU),         upload(counts.by_member, at::kCPU),
                     upload(counts.by_slot, at::kCPU),           copies.places_RW,
                     hop.slots_of_copies(routes, copies, false), hop.slots_of_copies(routes, copies, true)};
    };
    expect_twins(kernel, kIndices);
  }
}

}  // namespace
}  // namespace caravan::kernels
