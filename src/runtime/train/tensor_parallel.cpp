#include "runtime/train/tensor_parallel.h"

#include <ATen/ops/empty.h>

namespace caravan::train {
namespace {

at::Tensor own_rows(const ProcessGroup& process_group, const at::Tensor& all) {
  return all.chunk(process_group.group().size())[process_group.group().index()];
}

at::Tensor gather(ProcessGroup& process_group, const at::Tensor& own) {
  at::Tensor all = own.new_empty({own.size(0) * process_group.group().size(), own.size(1)});
  own_rows(process_group, all).copy_(own);
  process_group.all_gather(all);
  return all;
}

/// It overwrites its input, which is always a result that nothing else holds.
at::Tensor scatter(ProcessGroup& process_group, const at::Tensor& partial) {
  process_group.reduce_scatter(partial);
  return own_rows(process_group, partial).clone();
}

/// Each of the two is the other's transpose.
nn::Segment exchanging(const std::shared_ptr<ProcessGroup>& process_group, decltype(&gather) forward,
                       decltype(&gather) backward) {
  return {[=](nn::Flow& flow, const nn::MicroBatch& /*batch*/) -> nn::Backward {
            flow.rows = forward(*process_group, flow.rows);
            return [=](nn::Flow& gradient, nn::WeightQueue& /*later*/) {
              gradient.rows = backward(*process_group, gradient.rows);
            };
          },
          schedule::Phase::TensorParallel};
}

}  // namespace

void add_tensor_exchanges(const std::shared_ptr<ProcessGroup>& process_group, nn::Exchanges& exchanges) {
  if (process_group->group().size() == 1) return;
  exchanges.gather = exchanging(process_group, gather, scatter);
  exchanges.scatter = exchanging(process_group, scatter, gather);
  exchanges.sum = {[=](nn::Flow& flow, const nn::MicroBatch& /*batch*/) -> nn::Backward {
                     process_group->all_reduce(flow.sums);
                     return nullptr;
                   },
                   schedule::Phase::TensorParallel};
}

at::Tensor assemble(ProcessGroup& process_group, const nn::Piece& piece, const at::Tensor& values) {
  if (piece.share.index > 0) {
    process_group.exchange({{0, values}}, {});
    return {};
  }
  if (piece.share.of == 1) return values.view(piece.shape).cpu();
  at::Tensor whole = at::empty(piece.shape, values.scalar_type());
  for (nn::Piece other = piece; other.share.index < other.share.of; ++other.share.index) {
    const at::Tensor slice =
        other.share.index == 0 ? values.view(other.held_shape()) : values.new_empty(other.held_shape());
    if (other.share.index > 0) process_group.exchange({}, {{other.share.index, slice}});
    other.slice_of(whole).copy_(slice);
  }
  return whole;
}

}  // namespace caravan::train
