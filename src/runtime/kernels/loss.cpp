#include "runtime/kernels/loss.h"

#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/linear.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

Loss plain_cross_entropy(const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T, float scale,
                         const at::Tensor& dweight_VD) {
  const at::Tensor logits = matmul(Path::Plain, x_TD, weight_VD.t()).requires_grad_();
  const at::Tensor logs = logits.log_softmax(1, at::kFloat).gather(1, targets_T.clamp_min(0).unsqueeze(1));
  const at::Tensor sum = logs.squeeze(1).masked_fill(targets_T.lt(0), 0).sum(at::kDouble).neg();
  sum.mul(scale).backward();
  if (dweight_VD.defined()) add_matmul(Path::Plain, dweight_VD, logits.grad().t(), x_TD);
  return {sum.detach(), matmul(Path::Plain, logits.grad(), weight_VD)};
}

/// With an undefined `dx_TD` there is no way back.
at::Tensor cross_entropy_in_place(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD,
                                  const at::Tensor& targets_T, float scale, Index chunk, const at::Tensor& dweight_VD,
                                  const at::Tensor& dx_TD) {
  const at::Tensor log_sums_T = x_TD.new_empty({x_TD.size(0)}, at::kFloat);
  const at::Tensor target_logits_T = log_sums_T.new_empty(log_sums_T.sizes());
  for (Index start = 0; start < x_TD.size(0); start += chunk) {
    const auto part = [&](const at::Tensor& all) { return all.slice(0, start, start + chunk); };
    const Logits logits{path, matmul(path, part(x_TD), weight_VD.t()), part(targets_T)};
    logits.summarize(part(log_sums_T), part(target_logits_T));
    if (!dx_TD.defined()) continue;
    logits.to_gradient(part(log_sums_T), scale);
    matmul_into(path, part(dx_TD), logits.values_TV, weight_VD);
    if (dweight_VD.defined()) add_matmul(path, dweight_VD, logits.values_TV.t(), part(x_TD));
  }
  return sum_of_losses(log_sums_T, target_logits_T, targets_T);
}

/// Each token's column among the logits, and whether it is there at all.
std::pair<at::Tensor, at::Tensor> target_columns(const Logits& logits) {
  const at::Tensor shifted = logits.targets_T.sub(logits.first_column).unsqueeze(1);
  const at::Tensor columns = shifted.clamp(0, logits.values_TV.size(1) - 1);
  return {columns, columns.eq(shifted)};
}

gpu::LogSumExp arguments_for(gpu::Launch& launch, const Logits& logits, const at::Tensor& log_sums_T, bool backward) {
  return {.logits = launch.matrix(logits.values_TV, backward ? Update : Read),
          .targets = launch.values<gpu::Index>(logits.targets_T, Read),
          .log_sums = launch.values<float>(log_sums_T, backward ? Read : Write),
          .first_column = logits.first_column,
          .width = static_cast<int>(logits.values_TV.size(1))};
}

}  // namespace

void Logits::summarize(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T) const {
  if (!gpu::runs(path, values_TV)) {
    const auto [columns, here] = target_columns(*this);
    log_sums_T.copy_(values_TV.to(at::kFloat).logsumexp(1));
    target_logits_T.copy_(values_TV.gather(1, columns).mul_(here).squeeze(1));
    return;
  }
  gpu::Launch launch(values_TV);
  gpu::LogSumExp arguments = arguments_for(launch, *this, log_sums_T, false);
  arguments.target_logits = launch.values<float>(target_logits_T, Write);
  launch(arguments, {values_TV.size(0)});
}

void Logits::to_gradient(const at::Tensor& log_sums_T, float scale) const {
  if (!gpu::runs(path, values_TV)) {
    const auto [columns, here] = target_columns(*this);
    values_TV.copy_(values_TV.to(at::kFloat)
                        .sub_(log_sums_T.unsqueeze(1))
                        .exp_()
                        .scatter_add_(1, columns, here.to(at::kFloat).neg_())
                        .mul_(targets_T.ge(0).to(at::kFloat).mul_(scale).unsqueeze(1)));
    return;
  }
  gpu::Launch launch(values_TV);
  launch(gpu::SoftmaxGradient{arguments_for(launch, *this, log_sums_T, true), scale}, {values_TV.size(0)});
}

at::Tensor sum_of_losses(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T, const at::Tensor& targets_T) {
  return log_sums_T.sub(target_logits_T).masked_fill_(targets_T.lt(0), 0).sum(at::kDouble);
}

at::Tensor cross_entropy_sum(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD,
                             const at::Tensor& targets_T, Index chunk) {
  return cross_entropy_in_place(path, x_TD, weight_VD, targets_T, 0, chunk, {}, {});
}

Loss cross_entropy(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T,
                   float scale, Index chunk, const at::Tensor& dweight_VD) {
  if (path == Path::Plain) return plain_cross_entropy(x_TD, weight_VD, targets_T, scale, dweight_VD);
  const at::Tensor dx_TD = x_TD.new_empty(x_TD.sizes());
  if (path == Path::Fused)
    return {cross_entropy_in_place(path, x_TD, weight_VD, targets_T, scale, chunk, dweight_VD, dx_TD), dx_TD};
  const Index tokens = x_TD.size(0);
  const Index hidden = x_TD.size(1);
  const Index vocabulary = weight_VD.size(0);
  const at::Tensor losses = x_TD.new_zeros({tokens});
  // The padding keeps the rows of a power-of-two vocabulary from sharing cache sets.
  const at::Tensor buffer = x_TD.new_empty({std::min(chunk, tokens), vocabulary + 16});
  const simd::Output logits = tuned::output(buffer);
  const simd::Input dlogits = tuned::input(buffer);
  const Index* const targets = targets_T.data_ptr<Index>();
  float* const loss = tuned::values(losses);
  const auto softmax = simd::rows().softmax;

  for (Index start = 0; start < tokens; start += chunk) {
    const Index count = std::min(chunk, tokens - start);
    const simd::Input x = tuned::input(x_TD).from(start, 0);
    tuned::gemm(count, vocabulary, hidden, x, tuned::input(weight_VD).t(), logits, simd::Store::Overwrite);
    tuned::parallel(count, tuned::row_grain(vocabulary), [&](Index first, Index end) {
      for (Index i = first; i < end; ++i) {
        float* const row = logits.stored_row(i);
        if (targets[start + i] < 0) {
          std::fill_n(row, vocabulary, 0.0F);
          continue;
        }
        const float correct = row[targets[start + i]];
        loss[start + i] = softmax(row, 1, scale, vocabulary) - correct;
        row[targets[start + i]] -= scale;
      }
    });
    tuned::gemm(count, hidden, vocabulary, dlogits, tuned::input(weight_VD), tuned::output(dx_TD).from(start, 0),
                simd::Store::Overwrite);
    if (!dweight_VD.defined()) continue;
    tuned::gemm(vocabulary, hidden, count, dlogits.t(), x, tuned::output(dweight_VD), simd::Store::Add);
  }
  return {losses.sum(at::kDouble), dx_TD};
}

}  // namespace caravan::kernels
