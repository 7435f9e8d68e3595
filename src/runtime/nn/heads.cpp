#include "runtime/nn/heads.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>

#include <numeric>

#include "base/math.h"

namespace caravan::nn {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Rows that have the first member's share of every tensor's heads, then the second's, and so on.
at::Tensor joined(Tensors heads, std::int64_t members) {
  for (at::Tensor& x_THK : heads) x_THK = x_THK.reshape({x_THK.size(0), members, -1});
  return at::cat(heads, 2).flatten(1);
}

/// The inverse, as copies. `shapes` are those of one member's share.
Tensors parted(const at::Tensor& rows, const std::vector<HeadShape>& shapes, std::int64_t members) {
  Tensors heads;
  std::int64_t first = 0;
  for (const auto [count, width] : shapes) {
    const at::Tensor part = rows.unflatten(1, {members, -1}).narrow(2, first, count * width);
    heads.push_back(part.clone(at::MemoryFormat::Contiguous).view({rows.size(0), -1, width}));
    first += count * width;
  }
  return heads;
}

class Attend {
 public:
  Attend(const Context& context, int layer, const CoreAttention& shape)
      : heads_(shape.heads),
        share_{context.tensor.index * context.sequence.of + context.sequence.index,
               context.tensor.of * context.sequence.of},
        sequence_(context.sequence),
        path_(context.path),
        options_{
            .seq = context.seq, .window = shape.window, .gain = shape.gain * context.model_args.multipliers.attention},
        dropout_(context.model_args.attention_dropout),
        seed_(mix(mix(0, context.seed), context.in_layer(layer, "dropout"))) {
    if (!shape.has_sinks) return;
    const Piece sinks{context.in_layer(layer, "self_attn.sinks"), {shape.heads}, Init::Normal, context.tensor};
    sinks_ = &context.parameters.declare(sinks, Sharing::Split);
  }

  Backward operator()(Flow& flow, const MicroBatch& batch) const {
    const Tensors in = std::exchange(flow.heads, {});
    kernels::AttentionOptions options = options_;
    if (dropout_ > 0 && batch.training) options.dropout = dropout_mask(in[0], batch);
    // Rotary scores depend only on the distance between two tokens, so a document need not start at position 0.
    options.documents = batch.documents;
    if (sinks_ != nullptr) {
      options.sinks_H = sequence_.part_of(sinks_->value);
      options.dsinks_H = sequence_.part_of(sinks_->gradient);
    }
    const kernels::Attended attended = kernels::attention(path_, {in[0], in[1], in[2]}, options);
    flow.rows = attended.out_THK.flatten(1);
    return [attended](Flow& gradient, WeightQueue& /*later*/) {
      const auto [q, k, v] = attended.backward(std::exchange(gradient.rows, {}).view(attended.out_THK.sizes()));
      gradient.heads = {q, k, v};
    };
  }

 private:
  /// Each sequence draws from its own generator, so the mask is the same under every layout and when recomputed.
  at::Tensor dropout_mask(const at::Tensor& q_THK, const MicroBatch& batch) const {
    const std::int64_t seq = options_.seq;
    const at::Tensor mask =
        q_THK.new_empty({q_THK.size(0) / seq, heads_, seq, seq}, at::TensorOptions(at::kFloat).device(at::kCPU));
    for (std::int64_t i = 0; i < mask.size(0); ++i) {
      mask[i].bernoulli_(mask.new_full({}, 1 - dropout_),
                         at::detail::createCPUGenerator(mix(seed_, batch.first_sample + i)));
    }
    return mask.narrow(1, share_.first(heads_), share_.count(heads_)).div(1 - dropout_).to(q_THK.options());
  }

  std::int64_t heads_;
  Share share_;
  Share sequence_;
  kernels::Path path_;
  kernels::AttentionOptions options_;
  double dropout_;
  std::uint64_t seed_;
  const Parameter* sinks_ = nullptr;
};

}  // namespace

Segments trade_tokens_for_heads(const Context& context, const std::vector<HeadShape>& shapes) {
  const std::int64_t ranks = context.sequence.of;
  if (ranks == 1) return {};
  Shape copies;
  std::vector<HeadShape> shares;
  for (const auto [count, width] : shapes) {
    copies.push_back(ranks / std::gcd(count, ranks));
    shares.push_back({count * copies.back() / ranks, width});
  }
  const Segment pack{[=](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    Tensors heads = std::exchange(flow.heads, {});
    for (std::size_t i = 0; i < heads.size(); ++i) heads[i] = heads[i].unsqueeze(2).expand({-1, -1, copies[i], -1});
    flow.rows = joined(heads, ranks);
    return [=](Flow& gradient, WeightQueue& /*later*/) {
      gradient.heads = parted(std::exchange(gradient.rows, {}), shares, ranks);
      for (std::size_t i = 0; i < copies.size(); ++i) {
        if (copies[i] > 1) gradient.heads[i] = gradient.heads[i].unflatten(1, {-1, copies[i]}).sum(2);
      }
    };
  }};
  const Segment unpack{[shares](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    flow.heads = parted(std::exchange(flow.rows, {}), shares, 1);
    return [](Flow& gradient, WeightQueue& /*later*/) { gradient.rows = joined(std::exchange(gradient.heads, {}), 1); };
  }};
  return {pack, context.exchanges.to_heads, unpack};
}

Segments attend(const Context& context, int layer, const CoreAttention& shape) {
  const std::int64_t kv_heads = context.tensor.count(shape.kv_heads);
  Segments segments = trade_tokens_for_heads(
      context,
      {{context.tensor.count(shape.heads), shape.key_dim}, {kv_heads, shape.key_dim}, {kv_heads, shape.value_dim}});
  extend(segments, {{Attend(context, layer, shape)}, context.exchanges.to_tokens});
  return segments;
}

}  // namespace caravan::nn
