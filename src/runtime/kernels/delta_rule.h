#pragma once

#include "runtime/kernels/attention.h"

namespace caravan::kernels {

/// The inputs of the delta rule, or their gradients. Neighbouring heads of values may share one of queries and keys.
struct DeltaInputs {
  at::Tensor q_THK;
  at::Tensor k_THK;
  at::Tensor v_THK;
  // In fp32, for each head of values: how much of a value is written, and the logarithm of how much of the state stays.
  at::Tensor beta_TH;
  at::Tensor decay_TH;
};

/// Linear attention by the gated delta rule (arXiv 2412.06464). Each head has a state S that starts at zero with each
/// document. For each token, S becomes exp(decay) S, then S + beta k (v - k S), and the output is q S.
///
/// The plain path does just that. The others take 64 tokens at a time, with GEMMs in fp32. Nothing is saved: the
/// backward pass finds the states again.
struct DeltaRule {
  Path path;
  std::int64_t seq = 0;
  Documents documents;

  at::Tensor forward(const DeltaInputs& inputs) const;
  DeltaInputs backward(const DeltaInputs& inputs, const at::Tensor& dout_THK) const;
};

}  // namespace caravan::kernels
