#include "runtime/nn/heads.h"

namespace caravan::nn {
namespace {

/// From the projected rows, with queries, keys and values side by side, to the heads' outputs.
class GroupedHeads {
 public:
  GroupedHeads(const Context& context, int layer, const model::Attention& shape)
      : shape_(shape), share_(context.tensor), heads_(context, layer, shape.heads, shape.window) {
    if (!shape.qk_norm || shape.qk_weights != model::NormWeights::OneHead) return;
    q_norm_.emplace(context, in_layer(layer, "self_attn.q_norm"), shape.head_dim);
    k_norm_.emplace(context, in_layer(layer, "self_attn.k_norm"), shape.head_dim);
  }

  Backward operator()(Flow& flow, const MicroBatch& batch) const {
    const at::Tensor projected = flow.rows;
    kernels::QkNormRope prepare{heads_.rope()};
    if (q_norm_) prepare.norms = {q_norm_->kernel(), k_norm_->kernel()};
    const kernels::Attended attended = heads_.attend(prepare.forward(split(projected)), batch);
    flow.rows = attended.out_THK.flatten(1);

    return [=, this](Flow& gradient, WeightQueue& /*later*/) {
      const kernels::Qkv d = attended.backward(std::exchange(gradient.rows, {}).view(attended.out_THK.sizes()));
      gradient.rows = projected.new_empty(projected.sizes());
      prepare.backward(d, split(projected), split(gradient.rows));
    };
  }

 private:
  kernels::Qkv split(const at::Tensor& projected) const {
    const at::Tensor heads = projected.unflatten(1, {-1, shape_.head_dim});
    const std::int64_t queries = share_.count(shape_.heads);
    const std::int64_t keys = share_.count(shape_.kv_heads);
    return {heads.narrow(1, 0, queries), heads.narrow(1, queries, keys), heads.narrow(1, queries + keys, keys)};
  }

  model::Attention shape_;
  Share share_;
  Heads heads_;
  std::optional<Norm> q_norm_;
  std::optional<Norm> k_norm_;
};

Segment clip(double limit) {
  return {[limit](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor clipped = flow.rows.abs().gt(limit);
    flow.rows.clamp_(-limit, limit);
    return [=](Flow& gradient, WeightQueue& /*later*/) { gradient.rows.masked_fill_(clipped, 0); };
  }};
}

}  // namespace

Segments attention(const Context& context, int layer, const model::Attention& block) {
  const std::int64_t hidden = context.model.hidden;
  const std::int64_t queries = block.heads * block.head_dim;
  const std::int64_t keys = block.kv_heads * block.head_dim;
  Segments segments{normalize(context, in_layer(layer, "input_layernorm")), context.exchanges.gather,
                    project({context,
                             {{in_layer(layer, "self_attn.q_proj"), queries},
                              {in_layer(layer, "self_attn.k_proj"), keys},
                              {in_layer(layer, "self_attn.v_proj"), keys}},
                             hidden,
                             block.qkv_bias,
                             Linear::Cut::Output})};
  if (block.qk_norm && block.qk_weights == model::NormWeights::AllHeads) {
    std::ranges::move(norm_across_heads(context, layer, block), std::back_inserter(segments));
  }
  if (context.model_args.clip_qkv) segments.push_back(clip(*context.model_args.clip_qkv));
  const Linear out(context, {{in_layer(layer, "self_attn.o_proj"), hidden}}, queries, block.out_bias,
                   Linear::Cut::Input);
  segments.insert(segments.end(), {{GroupedHeads(context, layer, block)}, project(out), context.exchanges.scatter});
  return segments;
}

}  // namespace caravan::nn
