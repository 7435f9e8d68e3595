#include "runtime/kernels/activation.h"
#include "runtime/nn/heads.h"

namespace caravan::nn {
namespace {

/// From the projected rows, with queries, keys and values side by side, to heads that are ready to attend. With a gate,
/// each head of queries is followed by its own, and those are left aside.
class SplitHeads {
 public:
  SplitHeads(const Context& context, int layer, const model::Attention& shape)
      : shape_(shape), share_(context.tensor), rope_(context.rope) {
    if (!shape.qk_norm || shape.qk_weights != model::NormWeights::OneHead) return;
    q_norm_.emplace(context, context.in_layer(layer, "self_attn.q_norm"), shape.head_dim);
    k_norm_.emplace(context, context.in_layer(layer, "self_attn.k_norm"), shape.head_dim);
  }

  Backward operator()(Flow& flow, const MicroBatch& /*batch*/) const {
    const at::Tensor projected = std::exchange(flow.rows, {});
    kernels::QkNormRope prepare{rope_};
    if (q_norm_) prepare.norms = {q_norm_->kernel(), k_norm_->kernel()};
    const auto [q, k, v] = prepare.forward(split(projected));
    flow.heads = {q, k, v};
    if (shape_.output_gate) flow.aside = gates(projected);

    // Only the norms need their input.
    return [prepare, raw = q_norm_ ? split(projected) : kernels::Qkv(), shape = projected.sizes().vec(), this](
               Flow& gradient, WeightQueue& /*later*/) {
      const std::vector<at::Tensor> d = std::exchange(gradient.heads, {});
      gradient.rows = d[0].new_empty(shape);
      prepare.backward({d[0], d[1], d[2]}, raw, split(gradient.rows));
      if (shape_.output_gate) gates(gradient.rows).copy_(std::exchange(gradient.aside, {}));
    };
  }

 private:
  std::int64_t query_stride() const { return shape_.output_gate ? 2 : 1; }
  std::int64_t keys_start() const { return query_stride() * share_.count(shape_.heads); }
  at::Tensor by_head(const at::Tensor& projected) const { return projected.unflatten(1, {-1, shape_.head_dim}); }
  at::Tensor gates(const at::Tensor& projected) const { return by_head(projected).slice(1, 1, keys_start(), 2); }

  kernels::Qkv split(const at::Tensor& projected) const {
    const at::Tensor heads = by_head(projected);
    const std::int64_t keys = share_.count(shape_.kv_heads);
    return {heads.slice(1, 0, keys_start(), query_stride()), heads.narrow(1, keys_start(), keys),
            heads.narrow(1, keys_start() + keys, keys)};
  }

  model::Attention shape_;
  Share share_;
  kernels::Rope rope_;
  std::optional<Norm> q_norm_;
  std::optional<Norm> k_norm_;
};

Segment gate_heads(kernels::Path path) {
  return {
      [gate = kernels::Gate{path, kernels::Activation::Sigmoid}](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
        const at::Tensor gates = std::exchange(flow.aside, {});
        const at::Tensor x = flow.rows.view(gates.sizes());
        flow.rows = gate.forward(x, gates).flatten(1);
        return [=](Flow& gradient, WeightQueue& /*later*/) {
          gradient.aside = gate.backward(gradient.rows.view(x.sizes()), x, gates);
        };
      }};
}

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
  Segments segments{normalize(context, context.in_layer(layer, "input_layernorm")), context.exchanges.gather,
                    project({context,
                             {{context.in_layer(layer, "self_attn.q_proj"), block.output_gate ? 2 * queries : queries},
                              {context.in_layer(layer, "self_attn.k_proj"), keys},
                              {context.in_layer(layer, "self_attn.v_proj"), keys}},
                             hidden,
                             block.qkv_bias,
                             Linear::Cut::Output})};
  if (block.qk_norm && block.qk_weights == model::NormWeights::AllHeads)
    extend(segments, norm_across_heads(context, layer, block));
  if (context.model_args.clip_qkv) segments.push_back(clip(*context.model_args.clip_qkv));
  const Linear out(context, {{context.in_layer(layer, "self_attn.o_proj"), hidden}}, queries, block.out_bias,
                   Linear::Cut::Input);
  segments.push_back({SplitHeads(context, layer, block)});
  extend(segments, attend(context, layer,
                          {block.heads, block.kv_heads, block.head_dim, block.head_dim, block.window, 1, block.sinks}));
  if (block.output_gate) segments.push_back(gate_heads(context.path));
  extend(segments, {project(out), context.exchanges.scatter});
  return segments;
}

}  // namespace caravan::nn
