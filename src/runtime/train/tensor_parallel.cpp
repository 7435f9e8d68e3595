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

}  // namespace

nn::Segment exchanging(const Exchange& forward, const Exchange& backward, schedule::Phase phase) {
  return {[=](nn::Flow& flow, const nn::MicroBatch& /*batch*/) -> nn::Backward {
            flow.rows = forward(flow.rows);
            return [=](nn::Flow& gradient, nn::WeightQueue& /*later*/) { gradient.rows = backward(gradient.rows); };
          },
          phase};
}

nn::Segment summing(const std::shared_ptr<ProcessGroup>& process_group, schedule::Phase phase) {
  return {[=](nn::Flow& flow, const nn::MicroBatch& /*batch*/) -> nn::Backward {
            process_group->all_reduce(flow.sums);
            return nullptr;
          },
          phase};
}

void add_tensor_exchanges(const std::shared_ptr<ProcessGroup>& process_group, nn::Exchanges& exchanges) {
  if (process_group->group().size() == 1) return;
  const Exchange gathering = [=](const at::Tensor& rows) { return gather(*process_group, rows); };
  const Exchange scattering = [=](const at::Tensor& rows) { return scatter(*process_group, rows); };
  exchanges.gather = exchanging(gathering, scattering, schedule::Phase::TensorParallel);
  exchanges.scatter = exchanging(scattering, gathering, schedule::Phase::TensorParallel);
  exchanges.sum = summing(process_group, schedule::Phase::TensorParallel);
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
