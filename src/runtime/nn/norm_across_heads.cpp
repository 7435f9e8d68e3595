#include "runtime/nn/heads.h"

namespace caravan::nn {
namespace {

/// The queries or the keys among this rank's projected rows.
struct Span {
  /// Its row of the flow's sums.
  int index;
  std::int64_t first;
  /// Over all ranks.
  double whole;
  const Parameter* weight;

  at::Tensor of(const at::Tensor& rows) const { return rows.narrow(1, first, weight->shape[0]); }
};
using Spans = std::array<Span, 2>;

/// The queries and keys alone, which is all that the norms have to save.
at::Tensor copy_of_spans(const Spans& spans, const at::Tensor& rows) {
  return rows.narrow(1, 0, spans.back().first + spans.back().weight->shape[0]).clone(at::MemoryFormat::Contiguous);
}

/// For a rank that has all the heads.
Segment norm_spans(const Spans& spans, kernels::Path path, float epsilon) {
  return {[=](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const auto norm = [=](const Span& span) {
      return kernels::RmsNorm{path, span.weight->value, epsilon, span.weight->gradient};
    };
    const at::Tensor x = copy_of_spans(spans, flow.rows);
    for (const Span& span : spans) span.of(flow.rows).copy_(norm(span).forward(span.of(x)));
    return [=](Flow& gradient, WeightQueue& /*later*/) {
      for (const Span& span : spans)
        norm(span).backward(span.of(gradient.rows), span.of(x), {}, span.of(gradient.rows));
    };
  }};
}

/// Leaves each token's sums of squares in the flow, and its queries and keys aside.
Segment sum_squares(const Spans& spans) {
  return {[spans](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor x = flow.aside = copy_of_spans(spans, flow.rows);
    flow.sums = x.new_empty({std::ssize(spans), x.size(0), 1}, at::kFloat);
    for (const Span& span : spans) flow.sums[span.index].copy_(span.of(x).square().sum(1, true, at::kFloat));
    return [=](Flow& gradient, WeightQueue& /*later*/) {
      for (const Span& span : spans) span.of(gradient.rows).addcmul_(span.of(x), gradient.sums[span.index], 2);
    };
  }};
}

/// Every rank uses the total, so the gradient of each one's part is a sum over the ranks too.
Segment both_ways(const Segment& sum) {
  if (!sum.forward) return {};
  return {[add = sum.forward](Flow& flow, const MicroBatch& batch) -> Backward {
            add(flow, batch);
            return [=](Flow& gradient, WeightQueue& /*later*/) { add(gradient, batch); };
          },
          sum.traffic};
}

Segment divide_by_root_mean(const Spans& spans, float epsilon) {
  return {[=](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor x = std::exchange(flow.aside, {});
    const at::Tensor scales = std::exchange(flow.sums, {});
    for (const Span& span : spans) {
      span.of(flow.rows).mul_(scales[span.index].div_(span.whole).add_(epsilon).rsqrt_()).mul_(span.weight->value);
    }
    return [=](Flow& gradient, WeightQueue& /*later*/) {
      gradient.sums = scales.new_empty(scales.sizes());
      for (const Span& span : spans) {
        const at::Tensor scale = scales[span.index];
        const at::Tensor d = span.of(gradient.rows).mul_(scale);
        const at::Tensor products = d.mul(span.of(x));
        if (!span.weight->frozen) span.weight->gradient.add_(products.sum(0, false, at::kFloat));
        gradient.sums[span.index].copy_(
            scale.square().mul_(products.mul_(span.weight->value).sum(1, true)).mul_(-0.5 / span.whole));
        d.mul_(span.weight->value);
      }
    };
  }};
}

}  // namespace

Segments norm_across_heads(const Context& context, int layer, const model::Attention& block) {
  const auto span = [&](int index, std::int64_t first, std::string_view name, std::int64_t heads) {
    const Piece weight{context.in_layer(layer, name), {heads * block.head_dim}, Init::Ones, context.tensor};
    return Span{index, first, static_cast<double>(weight.shape[0]),
                &context.parameters.declare(weight, Sharing::Split)};
  };
  const Span queries = span(0, 0, "self_attn.q_norm.weight", block.heads);
  const Spans spans{queries, span(1, queries.weight->shape[0], "self_attn.k_norm.weight", block.kv_heads)};
  if (context.tensor.of == 1) return {norm_spans(spans, context.path, context.model_args.norm_epsilon)};
  return {sum_squares(spans), both_ways(context.exchanges.sum),
          divide_by_root_mean(spans, context.model_args.norm_epsilon)};
}

}  // namespace caravan::nn
