#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// From a router's logits to each token's experts and their weights, all in fp32.
struct Router {
  Path path;
  int top_k = 1;
  /// Each expert is scored on its own, rather than by a softmax over all.
  bool sigmoid = false;
  /// A token's weights sum to 1, before `scale` multiplies them.
  bool normalize = false;
  float scale = 1;
  /// A token's experts come from the best few groups. A group's score is the sum of its best two experts'.
  int groups = 1;
  int open_groups = 1;
  /// The tokens are those from `first_token` on, of `sequences` that are `seq` long.
  int seq = 1;
  std::int64_t sequences = 1;
  std::int64_t first_token = 0;
  /// A group's score is that of its best expert alone.
  bool groups_by_best = false;

  struct Routed {
    at::Tensor scores_TE;
    /// int32, T x `top_k`, the best first.
    at::Tensor choices;
    at::Tensor weights;
    /// How often each sequence chose each expert.
    at::Tensor counts_BE;
  };
  /// It may overwrite the logits. `bias_E`, if defined, is added to the scores only for choosing.
  Routed forward(const at::Tensor& logits_TE, const at::Tensor& bias_E) const;

  /// The balancing loss is `slope` times the sum, over tokens and experts, of probability x the sequence's count.
  struct Balancing {
    double slope = 0;
    double weight = 0;
  };
  struct Gradients {
    at::Tensor logits_TE;
    /// Each token's term of that loss, before its weight.
    at::Tensor balance_T;
  };
  Gradients backward(const Routed& routed, const at::Tensor& dweights, Balancing balancing, at::ScalarType type) const;
};

/// Makes an expert's lightest choices beyond `capacity` negative, in each run of `stretch` tokens.
at::Tensor drop_over_capacity(Path path, const Router::Routed& routed, std::int64_t stretch, std::int64_t capacity);

}  // namespace caravan::kernels
