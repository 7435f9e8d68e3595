// The kernels of dense layers, the loss and the optimizer, each against its plain twin. Most have one shape that lets a
// GPU's threads move whole packs, and one that does not.
#include "kernels/twins.h"

#include <gtest/gtest.h>

#include "runtime/kernels/adamw.h"
#include "runtime/kernels/linear.h"
#include "runtime/kernels/loss.h"
#include "runtime/kernels/permutation.h"
#include "runtime/kernels/rope.h"
#include "runtime/kernels/transfer.h"

namespace caravan::kernels {
namespace {

/// The libraries' attention adds the gradients of queries in no fixed order.
constexpr Twins kAttention{.bf16_error = 0.02, .repeats = false};

TEST(Twins, MatmulInEveryOrientation) {
  constexpr Index kShapes[][3] = {{1, 1, 1},     {5, 3, 0},      {0, 4, 4},  {7, 65, 17},
                                  {50, 33, 530}, {97, 700, 260}, {6, 48, 64}};
  expect_twins([&](Trial& trial) {
    Tensors results;
    for (const auto& [m, n, k] : kShapes) {
      for (const at::Tensor& a : {trial({m, k}), trial({k, m}).t()}) {
        for (const at::Tensor& b : {trial({k, n}), trial({n, k}).t()}) {
          results.push_back(matmul(trial.path, a, b));
          results.push_back(trial({m, n}));
          add_matmul(trial.path, results.back(), a, b);
        }
      }
    }
    return results;
  });
}

TEST(Twins, WeightGradientsAndRouterLogitsAreNeverRoundedToBf16) {
  const auto kernel = [](Trial& trial) {
    const at::Tensor a = trial({64, 48});
    const at::Tensor b = trial({64, 40});
    const at::Tensor sum = trial.fp32({48, 40});
    add_matmul(trial.path, sum, a.t(), b);
    return Tensors{sum, matmul_to_fp32(trial.path, a.t(), b)};
  };
  expect_twins(kernel, {.bf16_error = 1e-5});
}

TEST(Twins, AddRowsWithRepeats) {
  for (const Index width : {601, 520}) {
    expect_twins([=](Trial& trial) {
      const at::Tensor sum = trial.fp32({9, width});
      const at::Tensor index = trial.between(1, 9, {40});
      add_rows(trial.path, sum, index, trial({40, width}));
      return Tensors{sum};
    });
  }
}

TEST(Twins, NormWithAResidual) {
  // The last has more rows than a GPU's blocks take at once.
  for (const auto& shape : {std::array<Index, 2>{150, 38}, {21, 2568}, {8300, 8}}) {
    expect_twins([&](Trial& trial) {
      const RmsNorm norm{trial.path, trial({shape[1]}), 1e-6F, trial.fp32({shape[1]}), shape[0] == 150 ? 1.0F : 0.0F};
      const at::Tensor x = trial({shape[0], shape[1] + 8}).slice(1, 8);
      const at::Tensor y = norm.forward(x, trial(shape));
      const at::Tensor dy = trial(shape);
      norm.backward(dy, x, trial(shape), dy);
      const at::Tensor frozen = trial(shape);
      RmsNorm{trial.path, norm.weight, 0.1F}.backward(frozen, x, {}, frozen);
      return Tensors{x, y, dy, norm.dweight, frozen};
    });
  }
}

TEST(Twins, QkNormAndRopeOnAProjectionsHeads) {
  // The width of a head, and how much of it turns.
  for (const auto& sizes :
       {std::array<Index, 2>{38, 38}, {128, 128}, {96, 96}, {100, 100}, {256, 64}, {24, 16}, {14, 4}}) {
    for (const int kind : {0, 1, 2, 3}) {
      expect_twins([=, width = sizes[0]](Trial& trial) {
        const at::Tensor angles = trial.fp32({11, sizes[1] / 2}).cpu();
        QkNormRope kernel{{trial.path, angles.cos().to(trial.device), angles.sin().to(trial.device), kind % 2 == 1}};
        const auto norm = [&] {
          return RmsNorm{trial.path, trial({width}), 1e-6F, trial.fp32({width}), sizes[1] < width ? 1.0F : 0.0F};
        };
        const std::array norms{norm(), norm()};
        if (kind >= 2) kernel.norms = norms;
        const auto split = [](const at::Tensor& x) { return Qkv{x.slice(1, 0, 3), x.slice(1, 3, 4), x.slice(1, 4)}; };
        const Qkv raw = split(trial({33, 5, width}));
        const Qkv ready = kernel.forward(raw);
        const at::Tensor draw = trial({33, 5, width});
        kernel.backward({trial({33, 3, width}), trial({33, 1, width}), trial({33, 1, width})}, raw, split(draw));
        return Tensors{ready.q, ready.k, draw, norms[0].dweight, norms[1].dweight};
      });
    }
  }
}

Tensors both_passes(Trial& trial, const Qkv& inputs, const AttentionOptions& options) {
  const Attended attended = attention(trial.path, inputs, options);
  const Qkv d = attended.backward(trial(attended.out_THK.sizes()));
  // With a single key the gradients of the scores are exactly zero, and only rounding is left to compare.
  return {attended.out_THK, d.q.to(at::kFloat).add(0.25), d.k.to(at::kFloat).add(0.25), d.v};
}

TEST(Twins, AttentionWithGroupsAndWindows) {
  for (const AttentionOptions& options : {AttentionOptions{37}, {200}, {200, 50}, {300, 140}, {37, 2}, {37, 500}}) {
    for (const Index width : {20, 128}) {
      const auto kernel = [&](Trial& trial) {
        const auto heads = [&](Index count) { return trial({2 * options.seq, count, width}); };
        return both_passes(trial, {heads(4), heads(2), heads(3).narrow(1, 1, 2)}, options);
      };
      expect_twins(kernel, kAttention);
    }
  }
}

TEST(Twins, AttentionToASingleKey) {
  for (const AttentionOptions& options : {AttentionOptions{1}, {37, 1}}) {
    const auto kernel = [&](Trial& trial) {
      const auto heads = [&](Index count) { return trial({2 * options.seq, count, 20}); };
      return both_passes(trial, {heads(4), heads(2), heads(2)}, options);
    };
    expect_twins(kernel, kAttention);
  }
}

TEST(Twins, EachDocumentAttendsAsIfItWereAlone) {
  constexpr Index kSeq = 230;
  const std::vector<int> lengths{1, 120, 109, 100, 3, 127};
  std::vector<int> positions;
  for (const int length : lengths) {
    for (int i = 0; i < length; ++i) positions.push_back(i);
  }
  for (const Index window : {0, 40}) {
    const auto kernel = [&](Trial& trial) {
      const Qkv in{trial({2 * kSeq, 4, 64}), trial({2 * kSeq, 2, 64}), trial({2 * kSeq, 2, 64})};
      const Documents documents = Documents::of(positions).on(trial.device);
      Tensors results = both_passes(trial, in, {.seq = kSeq, .window = window, .documents = documents});
      for (Index first = 0; const int length : trial.path == Path::Plain ? lengths : std::vector<int>{}) {
        const auto part = [&](const at::Tensor& x) { return x.narrow(0, first, length); };
        const Attended alone = attention(Path::Plain, {part(in.q), part(in.k), part(in.v)}, {length, window});
        EXPECT_TRUE(part(results[0]).allclose(alone.out_THK, 1e-4, 1e-5));
        first += length;
      }
      return results;
    };
    expect_twins(kernel, kAttention);
  }
}

TEST(Twins, AttentionWithSinks) {
  constexpr Index kSeq = 70;
  std::vector<int> positions;
  for (const int length : {1, 69, 30, 40}) {
    for (int i = 0; i < length; ++i) positions.push_back(i);
  }
  for (const int kind : {0, 1, 2}) {
    const auto kernel = [&](Trial& trial) {
      const AttentionOptions options{.seq = kSeq,
                                     .window = kind == 1 ? 9 : 0,
                                     .documents = kind == 2 ? Documents::of(positions).on(trial.device) : Documents(),
                                     .sinks_H = trial({4}, 2),
                                     .dsinks_H = trial.fp32({4})};
      Tensors results =
          both_passes(trial, {trial({2 * kSeq, 4, 64}), trial({2 * kSeq, 2, 64}), trial({2 * kSeq, 2, 64})}, options);
      results.push_back(options.dsinks_H);
      return results;
    };
    expect_twins(kernel, {.bf16_error = 0.03, .repeats = false});
  }
}

TEST(Twins, AttentionWithAGainAndValuesOfAnotherSize) {
  constexpr Index kCases[][3] = {{0, 20, 12}, {50, 20, 36}, {0, 192, 128}, {50, 192, 128}, {0, 264, 264}};
  for (const auto& each : kCases) {
    const auto kernel = [&](Trial& trial) {
      const auto heads = [&](Index width) { return trial({260, 3, width}); };
      return both_passes(trial, {heads(each[1]), heads(each[1]), heads(each[2] + 8).slice(2, 8)},
                         {.seq = 130, .window = each[0], .gain = 1.7});
    };
    expect_twins(kernel, kAttention);
  }
}

TEST(Twins, CrossEntropyInChunksWithLargeLogitsAndTokensWithoutLoss) {
  for (const Index vocabulary : {301, 4200}) {
    const auto kernel = [=](Trial& trial) {
      const at::Tensor x = trial({70, 24});
      const at::Tensor weight = trial({vocabulary, 24});
      const at::Tensor dweight = trial.fp32({vocabulary, 24}, 0.1);
      const at::Tensor targets = trial.between(-vocabulary / 4, vocabulary, {70});
      const Loss loss = cross_entropy(trial.path, x.mul(4), weight, targets, {0.5F, 0.01F}, 32, dweight);
      return Tensors{loss.sum, loss.dx_TD, dweight, cross_entropy_sum(trial.path, x, weight, targets, 32)};
    };
    expect_twins(kernel, {.bf16_error = 0.06});  // a logit of 60 is rounded to a quarter
  }
}

TEST(Twins, CrossEntropyOnAShareOfTheVocabulary) {
  expect_twins([](Trial& trial) {
    const Logits logits{trial.path, trial({50, 40}, 30), trial.between(-20, 120, {50}), 40};
    const at::Tensor sums = trial.fp32({2, 50});
    logits.summarize(sums[0], sums[1]);
    logits.to_gradient(sums[0].add(1), {0.5F, 0.01F});
    return Tensors{sums, logits.values_TV};
  });
}

TEST(Twins, AdamWCastsAndZeroesAndTheNorm) {
  for (const Index size : {70'001, 70'000}) {
    expect_twins([=](Trial& trial) {
      const AdamWState state{trial.fp32({size}), trial.fp32({size}), trial.fp32({size}), trial.fp32({size}).square(),
                             trial({size})};
      const at::Tensor squares = sum_of_squares(trial.path, state.gradient);
      adamw(trial.path, {3, 0.01, 0.1}, state.value.new_full({}, 0.5), state);
      EXPECT_TRUE(state.copy.equal(state.value.to(trial.type)));
      return Tensors{state.value, state.gradient, state.mean, state.variance, squares};
    });
  }
}

TEST(Twins, AdamWWithAScaleThatIsNotANumberOnlyClearsTheGradient) {
  expect_twins([](Trial& trial) {
    const at::Tensor all = trial.fp32({4, 64}).abs();
    const at::Tensor expected = all.clone();
    expected[1].zero_();
    adamw(trial.path, {3, 0.01, 0.1}, all.new_full({}, NAN), {all[0], all[1], all[2], all[3]});
    EXPECT_TRUE(all.equal(expected));
    return Tensors{all};
  });
}

}  // namespace
}  // namespace caravan::kernels
