#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// What each term of a token's loss is multiplied by.
struct LossScales {
  float cross_entropy = 0;
  /// Of the squared log-sum-exp: the z-loss of PaLM (arXiv 2204.02311).
  float z = 0;
};

/// Cross-entropy in place, on the logits of the vocabulary from `first_column` on. A token with a negative target has
/// no loss. What is summarized is in fp32.
struct Logits {
  Path path;
  at::Tensor values_TV;
  at::Tensor targets_T;
  std::int64_t first_column = 0;

  /// Writes each token's log-sum-exp, and its target's logit, or 0 if that is not among these.
  void summarize(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T) const;
  /// Makes them the loss's gradient, given the log-sum-exp over the whole vocabulary.
  void to_gradient(const at::Tensor& log_sums_T, LossScales scales) const;
};

/// Distillation (arXiv 1503.02531): the squared temperature times the KL divergence of a student's softened
/// probabilities from a teacher's. Both may have only a part of the vocabulary.
class Divergence {
 public:
  Divergence(const at::Tensor& student_TV, const at::Tensor& teacher_TV, double temperature);

  /// The student's and the teacher's, over this part: 2 x T.
  at::Tensor log_sums() const { return softened_.logsumexp(2); }

  struct Result {
    /// This part's, over the tokens that have a loss, in double precision.
    at::Tensor sum;
    /// Of the student's logits, in fp32.
    at::Tensor gradient_TV;
  };
  /// Once, with the log-sum-exps over the whole vocabulary.
  Result finish(const at::Tensor& log_sums, const at::Tensor& targets_T) const;

 private:
  at::Tensor softened_;
  double temperature_;
};

/// A teacher's logits, as the two factors that they are the product of.
struct Teacher {
  at::Tensor x_TD;
  at::Tensor weight_VD;
  double temperature = 1;
  /// Multiplies the divergence.
  float scale = 0;
};

/// As a scalar in double precision.
at::Tensor sum_of_losses(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T, const at::Tensor& targets_T);

struct Loss {
  /// The sum of the tokens' cross-entropies, as a scalar in double precision.
  at::Tensor sum;
  /// Of all terms, with their scales.
  at::Tensor dx_TD;
  /// With a teacher, the sum of the divergences.
  at::Tensor divergence;
};

/// Projects to the vocabulary, takes the cross-entropy and goes straight back, adding to `dweight_VD` if that is
/// defined. The tuned and fused paths hold the logits of `chunk` tokens at a time.
Loss cross_entropy(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T,
                   LossScales scales, std::int64_t chunk, const at::Tensor& dweight_VD,
                   const Teacher* teacher = nullptr);

/// That sum, without the way back.
at::Tensor cross_entropy_sum(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD,
                             const at::Tensor& targets_T, std::int64_t chunk);

}  // namespace caravan::kernels
