#include "runtime/train/tensor_parallel.h"

#include <ATen/ops/empty.h>

namespace caravan::train {
namespace {

at::Tensor own_rows(const Channel& channel, const at::Tensor& all) {
  return all.chunk(channel.group().size())[channel.group().index()];
}

at::Tensor gather(Channel& channel, const at::Tensor& own) {
  at::Tensor all = own.new_empty({own.size(0) * channel.group().size(), own.size(1)});
  own_rows(channel, all).copy_(own);
  channel.all_gather(all);
  return all;
}

/// It overwrites its input, which is always a result that nothing else holds.
at::Tensor scatter(Channel& channel, const at::Tensor& partial) {
  channel.reduce_scatter(partial);
  return own_rows(channel, partial).clone();
}

/// Each of the two is the other's transpose.
nn::Segment exchanging(const std::shared_ptr<Channel>& channel, decltype(&gather) forward, decltype(&gather) backward) {
  return {[=](nn::Flow& flow, const nn::MicroBatch& /*batch*/) -> nn::Backward {
            flow.rows = forward(*channel, flow.rows);
            return [=](nn::Flow& gradient, nn::WeightQueue& /*later*/) {
              gradient.rows = backward(*channel, gradient.rows);
            };
          },
          schedule::Phase::TensorParallel};
}

}  // namespace

void add_tensor_exchanges(const std::shared_ptr<Channel>& channel, nn::Exchanges& exchanges) {
  if (channel->group().size() == 1) return;
  exchanges.gather = exchanging(channel, gather, scatter);
  exchanges.scatter = exchanging(channel, scatter, gather);
  exchanges.sum = {[=](nn::Flow& flow, const nn::MicroBatch& /*batch*/) -> nn::Backward {
                     channel->all_reduce(flow.sums);
                     return nullptr;
                   },
                   schedule::Phase::TensorParallel};
}

at::Tensor assemble(Channel& channel, const nn::Piece& piece, const at::Tensor& values) {
  if (piece.share.index > 0) {
    channel.exchange({{0, values}}, {});
    return {};
  }
  if (piece.share.of == 1) return values.view(piece.shape).cpu();
  at::Tensor whole = at::empty(piece.shape, values.scalar_type());
  for (nn::Piece other = piece; other.share.index < other.share.of; ++other.share.index) {
    const at::Tensor slice =
        other.share.index == 0 ? values.view(other.held_shape()) : values.new_empty(other.held_shape());
    if (other.share.index > 0) channel.exchange({}, {{other.share.index, slice}});
    other.slice_of(whole).copy_(slice);
  }
  return whole;
}

}  // namespace caravan::train
