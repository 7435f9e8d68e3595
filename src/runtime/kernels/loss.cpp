#include "runtime/kernels/loss.h"

#include <ATen/ops/stack.h>

#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/linear.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

Loss plain_cross_entropy(const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T,
                         LossScales scales, const at::Tensor& dweight_VD) {
  const at::Tensor logits = matmul(Path::Plain, x_TD, weight_VD.t()).requires_grad_();
  const at::Tensor logs = logits.log_softmax(1, at::kFloat).gather(1, targets_T.clamp_min(0).unsqueeze(1));
  const at::Tensor sum = logs.squeeze(1).masked_fill(targets_T.lt(0), 0).sum(at::kDouble).neg();
  const at::Tensor squares = logits.to(at::kFloat).logsumexp(1).square().masked_fill(targets_T.lt(0), 0);
  sum.mul(scales.cross_entropy).add(squares.sum(at::kDouble), scales.z).backward();
  if (dweight_VD.defined()) add_matmul(Path::Plain, dweight_VD, logits.grad().t(), x_TD);
  return {sum.detach(), matmul(Path::Plain, logits.grad(), weight_VD)};
}

/// With an undefined `dx_TD` there is no way back.
Loss cross_entropy_in_place(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T,
                            LossScales scales, Index chunk, const at::Tensor& dweight_VD, const at::Tensor& dx_TD,
                            const Teacher* teacher) {
  const at::Tensor log_sums_T = x_TD.new_empty({x_TD.size(0)}, at::kFloat);
  const at::Tensor target_logits_T = log_sums_T.new_empty(log_sums_T.sizes());
  const at::Tensor divergences = teacher != nullptr ? x_TD.new_zeros({}, at::kDouble) : at::Tensor();
  for (Index start = 0; start < x_TD.size(0); start += chunk) {
    const auto part = [&](const at::Tensor& all) { return all.slice(0, start, start + chunk); };
    const Logits logits{path, matmul(path, part(x_TD), weight_VD.t()), part(targets_T)};
    logits.summarize(part(log_sums_T), part(target_logits_T));
    if (!dx_TD.defined()) continue;
    Divergence::Result taught;
    if (teacher != nullptr) {
      const Divergence divergence(logits.values_TV, matmul(path, part(teacher->x_TD), teacher->weight_VD.t()),
                                  teacher->temperature);
      taught = divergence.finish(divergence.log_sums(), logits.targets_T);
      divergences.add_(taught.sum);
    }
    logits.to_gradient(part(log_sums_T), scales);
    if (teacher != nullptr) logits.values_TV.add_(taught.gradient_TV, teacher->scale);
    matmul_into(path, part(dx_TD), logits.values_TV, weight_VD);
    if (dweight_VD.defined()) add_matmul(path, dweight_VD, logits.values_TV.t(), part(x_TD));
  }
  return {sum_of_losses(log_sums_T, target_logits_T, targets_T), dx_TD, divergences};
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

void Logits::to_gradient(const at::Tensor& log_sums_T, LossScales scales) const {
  if (!gpu::runs(path, values_TV)) {
    const auto [columns, here] = target_columns(*this);
    const at::Tensor per_probability = log_sums_T.mul(2 * scales.z).add_(scales.cross_entropy).mul_(targets_T.ge(0));
    values_TV.copy_(values_TV.to(at::kFloat)
                        .sub_(log_sums_T.unsqueeze(1))
                        .exp_()
                        .mul_(per_probability.unsqueeze(1))
                        .scatter_add_(1, columns, here.to(at::kFloat).mul_(-scales.cross_entropy)));
    return;
  }
  gpu::Launch launch(values_TV);
  launch(gpu::SoftmaxGradient{arguments_for(launch, *this, log_sums_T, true), scales.cross_entropy, scales.z},
         {values_TV.size(0)});
}

Divergence::Divergence(const at::Tensor& student_TV, const at::Tensor& teacher_TV, double temperature)
    : softened_(at::stack({student_TV, teacher_TV}).to(at::kFloat).div_(temperature)), temperature_(temperature) {}

Divergence::Result Divergence::finish(const at::Tensor& log_sums, const at::Tensor& targets_T) const {
  const at::Tensor logs = softened_.sub_(log_sums.unsqueeze(2));
  const at::Tensor counts = targets_T.ge(0).unsqueeze(1);
  const at::Tensor taught = logs[1].exp().mul_(counts);
  return {logs[1].sub_(logs[0]).mul_(taught).sum(1).sum(at::kDouble).mul_(temperature_ * temperature_),
          logs[0].exp_().mul_(counts).sub_(taught).mul_(temperature_)};
}

at::Tensor sum_of_losses(const at::Tensor& log_sums_T, const at::Tensor& target_logits_T, const at::Tensor& targets_T) {
  return log_sums_T.sub(target_logits_T).masked_fill_(targets_T.lt(0), 0).sum(at::kDouble);
}

at::Tensor cross_entropy_sum(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD,
                             const at::Tensor& targets_T, Index chunk) {
  return cross_entropy_in_place(path, x_TD, weight_VD, targets_T, {}, chunk, {}, {}, nullptr).sum;
}

Loss cross_entropy(Path path, const at::Tensor& x_TD, const at::Tensor& weight_VD, const at::Tensor& targets_T,
                   LossScales scales, Index chunk, const at::Tensor& dweight_VD, const Teacher* teacher) {
  if (path == Path::Plain && teacher == nullptr)
    return plain_cross_entropy(x_TD, weight_VD, targets_T, scales, dweight_VD);
  const at::Tensor dx_TD = x_TD.new_empty(x_TD.sizes());
  if (path == Path::Fused || teacher != nullptr)
    return cross_entropy_in_place(path, x_TD, weight_VD, targets_T, scales, chunk, dweight_VD, dx_TD, teacher);
  const float scale = scales.cross_entropy;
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
        const float log_sum = softmax(row, 1, scale, vocabulary);
        loss[start + i] = log_sum - correct;
        if (scales.z > 0) {
          const float factor = 1 + 2 * scales.z / scale * log_sum;
          std::transform(row, row + vocabulary, row, [factor](float value) { return value * factor; });
        }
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
