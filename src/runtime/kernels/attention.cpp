#include "runtime/kernels/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>

#include "runtime/kernels/gpu/attention.h"
#include "runtime/kernels/transfer.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using simd::Store;

double score_scale(const Qkv& inputs, const AttentionOptions& options) {
  return options.gain / std::sqrt(static_cast<double>(inputs.q.size(-1)));
}

/// Whether each query sees each key, for all heads.
at::Tensor visible_keys(const at::Tensor& like, const AttentionOptions& options) {
  at::Tensor visible = like.new_ones({options.seq, options.seq}, at::kBool).tril_();
  if (options.window > 0) visible.triu_(1 - options.window);
  if (!options.documents.starts.defined()) return visible;
  const at::Tensor document = options.documents.positions.eq(0).cumsum(0);
  return document.view({-1, 1, options.seq, 1}).eq(document.view({-1, 1, 1, options.seq})).logical_and_(visible);
}

Attended plain_attention(const Qkv& inputs, const AttentionOptions& options) {
  const Qkv leaves{inputs.q.detach().requires_grad_(), inputs.k.detach().requires_grad_(),
                   inputs.v.detach().requires_grad_()};
  const auto by_head = [&](const at::Tensor& x_THK) {
    return x_THK.unflatten(0, {-1, options.seq}).transpose(1, 2).repeat_interleave(inputs.q.size(1) / x_THK.size(1), 1);
  };
  const at::Tensor q = by_head(leaves.q);
  const at::Tensor k = by_head(leaves.k);
  const at::Tensor v = by_head(leaves.v);

  const bool has_sinks = options.sinks_H.defined();
  const at::Tensor sinks = has_sinks ? options.sinks_H.detach().requires_grad_() : at::Tensor();

  at::Tensor out_BHSK;
  if (options.window == 0 && !has_sinks && !options.dropout.defined() && !options.documents.starts.defined()) {
    out_BHSK = at::scaled_dot_product_attention(q, k, v, {}, 0, /*is_causal=*/true, score_scale(inputs, options));
  } else {
    at::Tensor scores = q.matmul(k.transpose(-1, -2))
                            .mul(score_scale(inputs, options))
                            .masked_fill(visible_keys(q, options).logical_not(), -INFINITY);
    if (has_sinks) scores = at::cat({scores, sinks.view({1, -1, 1, 1}).expand({q.size(0), -1, options.seq, 1})}, -1);
    const at::Tensor weights = scores.softmax(-1).narrow(-1, 0, options.seq);
    out_BHSK = (options.dropout.defined() ? weights.mul(options.dropout) : weights).matmul(v);
  }
  const at::Tensor out = out_BHSK.transpose(1, 2).flatten(0, 1).contiguous();
  return {out.detach(), [leaves, out, sinks, dsinks = options.dsinks_H](const at::Tensor& dout) -> Qkv {
            out.backward(dout);
            if (dsinks.defined()) dsinks.add_(sinks.grad());
            return {leaves.q.grad().contiguous(), leaves.k.grad().contiguous(), leaves.v.grad().contiguous()};
          }};
}

constexpr Index kQueryBlock = 96;

/// Some consecutive queries of one head, and the keys that any of them sees.
struct Block {
  Index sequence_start;
  Index head;
  Index kv_head;
  Index first_query;
  Index queries;
  Index first_key;
  Index keys;
  Index window;
  /// Of the queries in their documents, or null.
  const int* positions;

  simd::Output at(const at::Tensor& x_THK, Index position, Index which_head) const {
    return {tuned::values(x_THK) + (sequence_start + position) * x_THK.stride(0) + which_head * x_THK.stride(1),
            x_THK.stride(0)};
  }
  simd::Output query_rows(const at::Tensor& x_THK) const { return at(x_THK, first_query, head); }
  simd::Output key_rows(const at::Tensor& x_THK) const { return at(x_THK, first_key, kv_head); }

  /// Zeroes the columns of a row of scores that query i does not see. Returns the first it sees, and how many.
  std::pair<Index, Index> mask(Index i, float* row) const {
    const Index end = first_query + i + 1 - first_key;
    const Index first =
        std::max<Index>(end - (positions != nullptr ? std::min<Index>(window, positions[i] + 1) : window), 0);
    std::fill(row, row + first, 0.0F);
    std::fill(row + end, row + keys, 0.0F);
    return {first, end - first};
  }
};

simd::Input read(simd::Output view) { return {view.data, view.stride}; }

/// Calls `body(block, scores, spare)`, with two scratch matrices. Heads that share keys run on one thread, since
/// they add to the same gradients.
template <typename Body>
void for_each_block(const Qkv& inputs, const AttentionOptions& options, Body body) {
  const Index seq = options.seq;
  const Index window = options.window > 0 ? std::min(options.window, seq) : seq;
  const Index kv_heads = inputs.k.size(1);
  const Index sharing = inputs.q.size(1) / kv_heads;
  const at::Tensor& positions = options.documents.positions;
  tuned::parallel(inputs.q.size(0) / seq * kv_heads, 1, [&](Index first, Index end) {
    const Index stride = (std::min(seq, window + kQueryBlock) + 15) / 16 * 16 + 16;
    thread_local std::vector<float> scratch;
    scratch.resize(std::max<std::size_t>(scratch.size(), 2 * kQueryBlock * stride));
    const simd::Output scores{scratch.data(), stride};
    for (Index pair = first; pair < end; ++pair) {
      for (Index head = pair % kv_heads * sharing; head < (pair % kv_heads + 1) * sharing; ++head) {
        for (Index query = 0; query < seq; query += kQueryBlock) {
          const Index queries = std::min(kQueryBlock, seq - query);
          const Index start = pair / kv_heads * seq;
          const int* const places = positions.defined() ? positions.const_data_ptr<int>() + start + query : nullptr;
          const Index key = std::max<Index>(query + 1 - window, places != nullptr ? query - *places : 0);
          body(Block{start, head, pair % kv_heads, query, queries, key, query + queries - key, window, places}, scores,
               scores.from(kQueryBlock, 0));
        }
      }
    }
  });
}

/// The tuned path computes in fp32, and saves what it was given.
Qkv converted(const Qkv& x, at::ScalarType type) { return {x.q.to(type), x.k.to(type), x.v.to(type)}; }

Qkv tuned_backward(const Qkv& in, const AttentionOptions& options, const at::Tensor& out, const at::Tensor& log_sums,
                   const at::Tensor& dout) {
  const Index width = in.q.size(2);
  const Index value_width = in.v.size(2);
  const auto scale = static_cast<float>(score_scale(in, options));
  const simd::Rows& rows = simd::rows();
  Qkv gradients{in.q.new_empty(in.q.sizes()), in.k.new_zeros(in.k.sizes()), in.v.new_zeros(in.v.sizes())};
  for_each_block(in, options, [&](const Block& b, simd::Output scores, simd::Output dscores) {
    const simd::Input q = read(b.query_rows(in.q));
    const simd::Input k = read(b.key_rows(in.k));
    const simd::Input dy = read(b.query_rows(dout));
    const simd::Input y = read(b.query_rows(out));
    const simd::Input log_sum = read(b.query_rows(log_sums));
    simd::gemm(b.queries, b.keys, width, q, k.t(), scores, Store::Overwrite);
    simd::gemm(b.queries, b.keys, value_width, dy, read(b.key_rows(in.v)).t(), dscores, Store::Overwrite);
    for (Index i = 0; i < b.queries; ++i) {
      b.mask(i, dscores.stored_row(i));
      const auto [first, count] = b.mask(i, scores.stored_row(i));
      rows.softmax_backward(scores.stored_row(i) + first, dscores.stored_row(i) + first, scale, *log_sum.stored_row(i),
                            rows.dot(dy.stored_row(i), y.stored_row(i), value_width), count);
    }
    simd::gemm(b.keys, value_width, b.queries, read(scores).t(), dy, b.key_rows(gradients.v), Store::Add);
    simd::gemm(b.keys, width, b.queries, read(dscores).t(), q, b.key_rows(gradients.k), Store::Add);
    simd::gemm(b.queries, width, b.keys, read(dscores), k, b.query_rows(gradients.q), Store::Overwrite);
  });
  return gradients;
}

Attended tuned_attention(const Qkv& inputs, const AttentionOptions& options) {
  const Qkv in = converted(inputs, at::kFloat);
  const Index width = in.q.size(2);
  const Index value_width = in.v.size(2);
  const auto scale = static_cast<float>(score_scale(in, options));
  const at::Tensor out = in.q.new_empty({in.q.size(0), in.q.size(1), value_width});
  const at::Tensor log_sums = in.q.new_empty({in.q.size(0), in.q.size(1), 1});
  const simd::Rows& rows = simd::rows();
  for_each_block(in, options, [&](const Block& b, simd::Output scores, simd::Output /*spare*/) {
    simd::gemm(b.queries, b.keys, width, read(b.query_rows(in.q)), read(b.key_rows(in.k)).t(), scores,
               Store::Overwrite);
    const simd::Output log_sum = b.query_rows(log_sums);
    for (Index i = 0; i < b.queries; ++i) {
      const auto [first, count] = b.mask(i, scores.stored_row(i));
      *log_sum.stored_row(i) = rows.softmax(scores.stored_row(i) + first, scale, 1, count);
    }
    simd::gemm(b.queries, value_width, b.keys, read(scores), read(b.key_rows(in.v)), b.query_rows(out),
               Store::Overwrite);
  });
  const Sinks sinks(options, out, [&] { return log_sums.squeeze(2); });
  const at::Tensor result = out.to(inputs.q.scalar_type());
  return {result, [=, joined = sinks.joined(log_sums, 1)](const at::Tensor& dout) {
            sinks.add_gradient(result, dout);
            return converted(tuned_backward(converted(inputs, at::kFloat), options, result.to(at::kFloat), joined,
                                            dout.to(at::kFloat)),
                             dout.scalar_type());
          }};
}

}  // namespace

Documents Documents::of(std::span<const std::int32_t> positions) {
  std::vector<int> starts;
  for (int token = 0; token < std::ssize(positions); ++token) {
    if (positions[token] == 0) starts.push_back(token);
  }
  starts.push_back(static_cast<int>(positions.size()));
  return {upload(starts, at::kCPU), std::ranges::max(positions) + 1,
          upload(std::vector(positions.begin(), positions.end()), at::kCPU)};
}

Documents Documents::on(at::Device device) const {
  return starts.defined() ? Documents{upload(starts, device), longest, upload(positions, device)} : *this;
}

at::Tensor Documents::positions_among(const at::Tensor& rows, Index seq) const {
  return positions.defined() ? positions : at::arange(rows.size(0), rows.options().dtype(at::kInt)).remainder_(seq);
}

Sinks::Sinks(const AttentionOptions& options, const at::Tensor& out_THK, const std::function<at::Tensor()>& log_sums_TH)
    : dsinks_H_(options.dsinks_H) {
  if (!options.sinks_H.defined()) return;
  sinks_H_ = options.sinks_H.to(at::kFloat);
  const at::Tensor lead_TH = log_sums_TH().sub(sinks_H_);
  out_THK.mul_(lead_TH.sigmoid().unsqueeze(2));
  taken_TH_ = lead_TH.neg_().sigmoid_();
}

at::Tensor Sinks::joined(const at::Tensor& log_sums, Index heads) const {
  if (!sinks_H_.defined()) return log_sums;
  std::vector<Index> shape(log_sums.dim(), 1);
  shape[heads] = -1;
  return log_sums.logaddexp(sinks_H_.view(shape));
}

void Sinks::add_gradient(const at::Tensor& out_THK, const at::Tensor& dout_THK) const {
  if (dsinks_H_.defined()) dsinks_H_.sub_(out_THK.mul(dout_THK).sum(2, false, at::kFloat).mul_(taken_TH_).sum(0));
}

Attended attention(Path path, const Qkv& inputs, const AttentionOptions& options) {
  if (path == Path::Plain || options.dropout.defined()) return plain_attention(inputs, options);
  return inputs.q.is_cpu() ? tuned_attention(inputs, options)
                           : gpu::attend(inputs, options, score_scale(inputs, options));
}

}  // namespace caravan::kernels
