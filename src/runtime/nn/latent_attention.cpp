// DeepSeek's attention (arXiv 2405.04434). A rank compresses its own tokens, and expands all tokens for its own heads,
// so under tensor parallelism it is the short vectors that are gathered.
#include <ATen/ops/cat.h>

#include "runtime/nn/heads.h"

namespace caravan::nn {
namespace {

using model::LatentAttention;

/// transformers gives the latents' norms this, whatever the config says.
constexpr float kLatentEpsilon = 1e-6F;

std::string named(const Context& context, int layer, std::string_view part) {
  return context.in_layer(layer, fmt::format("self_attn.{}", part));
}

/// What queries are made from: their latent, or without one the block's input.
std::int64_t query_source_width(const Context& context, const LatentAttention& shape) {
  return shape.q_rank > 0 ? shape.q_rank : context.model.hidden;
}

Linear down_projection(const Context& context, int layer, const LatentAttention& shape) {
  std::vector<Linear::Part> parts{{named(context, layer, "kv_a_proj_with_mqa"), shape.kv_rank + shape.rotary_dim}};
  if (shape.q_rank > 0) parts.insert(parts.begin(), {named(context, layer, "q_a_proj"), shape.q_rank});
  return {context, parts, context.model.hidden, shape.bias, Linear::Cut::Nothing};
}

/// Views of a compressed row.
struct Latents {
  Latents(const at::Tensor& rows, const LatentAttention& shape)
      : q(rows.narrow(1, 0, rows.size(1) - shape.kv_rank - shape.rotary_dim)),
        kv(rows.narrow(1, q.size(1), shape.kv_rank)),
        rotary(rows.narrow(1, q.size(1) + shape.kv_rank, shape.rotary_dim)) {}

  at::Tensor q;
  at::Tensor kv;
  /// The part of the key that turns, which all heads share.
  at::Tensor rotary;
};

class Compress {
 public:
  Compress(const Context& context, int layer, const LatentAttention& shape)
      : shape_(shape),
        down_(down_projection(context, layer, shape)),
        kv_norm_(context, named(context, layer, "kv_a_layernorm"), shape.kv_rank, kLatentEpsilon) {
    if (shape.q_rank > 0)
      q_norm_.emplace(context, named(context, layer, "q_a_layernorm"), shape.q_rank, kLatentEpsilon);
  }

  Backward operator()(Flow& flow, const MicroBatch& /*batch*/) const {
    const at::Tensor x = flow.rows;
    const Latents raw(down_.forward(x), shape_);
    flow.rows = at::cat({q_norm_ ? q_norm_->forward(raw.q) : x, kv_norm_.forward(raw.kv), raw.rotary}, 1);
    return [=, this](Flow& gradient, WeightQueue& later) {
      const Latents d(gradient.rows, shape_);
      kv_norm_.backward(d.kv, raw.kv);
      if (q_norm_) {
        q_norm_->backward(d.q, raw.q);
        gradient.rows = down_.backward(gradient.rows, x, later);
      } else {
        gradient.rows = down_.backward(gradient.rows.slice(1, x.size(1)), x, later).add_(d.q);
      }
    };
  }

 private:
  LatentAttention shape_;
  Linear down_;
  Norm kv_norm_;
  std::optional<Norm> q_norm_;
};

/// From the compressed rows to heads that are ready to attend.
class Expand {
 public:
  Expand(const Context& context, int layer, const LatentAttention& shape)
      : shape_(shape),
        own_heads_(context.tensor.count(shape.heads)),
        q_up_(context,
              {{named(context, layer, shape.q_rank > 0 ? "q_b_proj" : "q_proj"),
                shape.heads * (shape.plain_dim + shape.rotary_dim)}},
              query_source_width(context, shape), false, Linear::Cut::Output),
        kv_up_(context, {{named(context, layer, "kv_b_proj"), shape.heads * (shape.plain_dim + shape.value_dim)}},
               shape.kv_rank, false, Linear::Cut::Output),
        rope_(context.rope) {}

  Backward operator()(Flow& flow, const MicroBatch& /*batch*/) const {
    const Latents in(std::exchange(flow.rows, {}), shape_);
    const at::Tensor q = q_up_.forward(in.q).unflatten(1, {own_heads_, -1});
    const at::Tensor kv = kv_up_.forward(in.kv).unflatten(1, {own_heads_, -1});
    const at::Tensor shared_key = in.rotary.unsqueeze(1);
    rope_.rotate(tail(q), 1);
    rope_.rotate(shared_key, 1);
    const at::Tensor k = at::cat({plain(kv), shared_key.expand({-1, own_heads_, -1})}, 2);
    // A copy of the values lets the expanded rows go.
    flow.heads = {q, k, tail(kv).contiguous()};

    return [in, this](Flow& gradient, WeightQueue& later) {
      const kernels::Qkv d{gradient.heads[0], gradient.heads[1], gradient.heads[2]};
      gradient.heads.clear();
      const at::Tensor dkv = at::cat({plain(d.k), d.v}, 2);
      const at::Tensor dshared_key = tail(d.k).sum(1, true);
      rope_.rotate(tail(d.q), -1);
      rope_.rotate(dshared_key, -1);
      gradient.rows = at::cat({q_up_.backward(d.q.flatten(1), in.q, later),
                               kv_up_.backward(dkv.flatten(1), in.kv, later), dshared_key.flatten(1)},
                              1);
    };
  }

 private:
  // A head starts with the part that does not turn. After it comes the part that does, or the value.
  at::Tensor plain(const at::Tensor& x_THK) const { return x_THK.slice(2, 0, shape_.plain_dim); }
  at::Tensor tail(const at::Tensor& x_THK) const { return x_THK.slice(2, shape_.plain_dim); }

  LatentAttention shape_;
  std::int64_t own_heads_;
  Linear q_up_;
  Linear kv_up_;
  kernels::Rope rope_;
};

}  // namespace

Segments attention(const Context& context, int layer, const LatentAttention& block) {
  const Linear out(context, {{named(context, layer, "o_proj"), context.model.hidden}}, block.heads * block.value_dim,
                   block.bias, Linear::Cut::Input);
  Segments segments{normalize(context, context.in_layer(layer, "input_layernorm")),
                    {Compress(context, layer, block)},
                    context.exchanges.gather,
                    {Expand(context, layer, block)}};
  extend(segments, attend(context, layer,
                          {block.heads, block.heads, block.plain_dim + block.rotary_dim, block.value_dim, 0,
                           context.model_args.rotary.score_gain}));
  extend(segments, {project(out), context.exchanges.scatter});
  return segments;
}

}  // namespace caravan::nn
