#include "runtime/train/context_parallel.h"

#include "runtime/train/tensor_parallel.h"

namespace caravan::train {
namespace {

/// The first dimension counts the members.
at::Tensor trade(ProcessGroup& process_group, const at::Tensor& by_member) {
  const at::Tensor rows = by_member.contiguous().flatten(1);
  const at::Tensor arrived = rows.new_empty(rows.sizes());
  const std::vector<std::int64_t> one_each(rows.size(0), 1);
  process_group.all_to_all(rows, one_each, arrived, one_each);
  return arrived.view(by_member.sizes());
}

at::Tensor to_heads(ProcessGroup& process_group, const at::Tensor& rows, std::int64_t stretch) {
  const at::Tensor x_BSMW = rows.reshape({rows.size(0) / stretch, stretch, process_group.group().size(), -1});
  return trade(process_group, x_BSMW.permute({2, 0, 1, 3})).transpose(0, 1).contiguous().flatten(0, 2);
}

at::Tensor to_tokens(ProcessGroup& process_group, const at::Tensor& rows, std::int64_t stretch) {
  const at::Tensor x_BMSW = rows.reshape({-1, process_group.group().size(), stretch, rows.size(1)});
  return trade(process_group, x_BMSW.transpose(0, 1)).permute({1, 2, 0, 3}).contiguous().flatten(2).flatten(0, 1);
}

}  // namespace

void add_context_exchanges(const std::shared_ptr<ProcessGroup>& process_group, std::int64_t stretch,
                           nn::Exchanges& exchanges) {
  if (process_group->group().size() == 1) return;
  const Exchange out = [=](const at::Tensor& rows) { return to_heads(*process_group, rows, stretch); };
  const Exchange back = [=](const at::Tensor& rows) { return to_tokens(*process_group, rows, stretch); };
  exchanges.to_heads = exchanging(out, back, schedule::Phase::ContextParallel);
  exchanges.to_tokens = exchanging(back, out, schedule::Phase::ContextParallel);
  exchanges.sum_sequences = summing(process_group, schedule::Phase::ContextParallel);
}

}  // namespace caravan::train
