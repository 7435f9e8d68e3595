// The kernels of linear attention, each against its plain twin.
#include <gtest/gtest.h>

#include "kernels/twins.h"
#include "runtime/kernels/activation.h"
#include "runtime/kernels/convolution.h"
#include "runtime/kernels/delta_rule.h"

namespace caravan::kernels {
namespace {

/// For two sequences of 150. Documents start at a chunk's first token, at its last, and twice within one.
Documents packed(const Trial& trial) {
  std::vector<int> positions;
  for (const int length : {64, 2, 1, 60, 23, 150}) {
    for (int i = 0; i < length; ++i) positions.push_back(i);
  }
  return Documents::of(positions).on(trial.device);
}

TEST(Twins, GateOnViews) {
  for (const Activation activation : {Activation::Silu, Activation::Sigmoid}) {
    for (const Index width : {7, 24}) {
      expect_twins([=](Trial& trial) {
        const Gate kernel{trial.path, activation};
        const at::Tensor x = trial({19, 3, width});
        const at::Tensor gate = trial({19, 6, width}, 2).slice(1, 1, 6, 2);
        const at::Tensor dy = trial({19, 3, width});
        return Tensors{kernel.forward(x, gate), kernel.backward(dy, x, gate), dy};
      });
    }
  }
}

TEST(Twins, ConvolutionWithinDocuments) {
  for (const auto& sizes : {std::array<Index, 2>{7, 4}, {24, 4}, {16, 1}}) {
    for (const bool is_packed : {false, true}) {
      const auto kernel = [=, width = sizes[0], taps = sizes[1]](Trial& trial) {
        const Convolution convolution{trial.path,
                                      Activation::Silu,
                                      trial({3 * width, taps}),
                                      trial.fp32({3 * width, taps}),
                                      150,
                                      is_packed ? packed(trial) : Documents()};
        const at::Tensor x = trial({300, 3, 2 * width}).narrow(2, width, width);
        return Tensors{convolution.forward(x), convolution.backward(trial({300, 3, width}), x), convolution.dweight};
      };
      expect_twins(kernel, {.bf16_error = 0.02});
    }
  }
}

TEST(Twins, DeltaRuleInChunks) {
  for (const Index seq : {1, 128, 150}) {
    for (const double forgetting : {0.02, 5.0}) {
      const auto kernel = [=](Trial& trial) {
        const DeltaRule rule{trial.path, seq, seq == 150 ? packed(trial) : Documents()};
        const DeltaInputs inputs{trial({2 * seq, 2, 10}, 0.3), trial({2 * seq, 2, 10}, 0.25), trial({2 * seq, 4, 6}),
                                 trial.fp32({2 * seq, 4}).sigmoid(), trial.fp32({2 * seq, 4}, forgetting).abs().neg()};
        const DeltaInputs d = rule.backward(inputs, trial({2 * seq, 4, 6}));
        // A lone token's decay has no effect, and only rounding is left to compare.
        return Tensors{rule.forward(inputs), d.q_THK, d.k_THK, d.v_THK, d.beta_TH, d.decay_TH.add(0.25)};
      };
      expect_twins(kernel);
    }
  }
}

}  // namespace
}  // namespace caravan::kernels
