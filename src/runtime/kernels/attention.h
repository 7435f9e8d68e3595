#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <span>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// Queries, keys and values, or their gradients, as THK views. There may be fewer heads of keys and values,
/// and the values may have another size.
struct Qkv {
  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
};

/// The documents that some sequences are packed with. A token sees no other than its own. Each sequence starts one.
struct Documents {
  /// int32, on the tokens' device: where each starts, and then where the last ends. Undefined if every sequence is one.
  at::Tensor starts;
  std::int64_t longest = 0;
  /// int32, on that device too: each token's place in its document.
  at::Tensor positions;

  /// From each token's place in its document. They are on the host.
  static Documents of(std::span<const std::int32_t> positions);
  Documents on(at::Device device) const;
  /// The positions of these rows' tokens, also if every sequence is one document.
  at::Tensor positions_among(const at::Tensor& rows, std::int64_t seq) const;
};

struct AttentionOptions {
  /// The tokens are whole sequences of this length, one after another.
  std::int64_t seq = 0;
  /// 0 for no window.
  std::int64_t window = 0;
  /// If defined, multiplies the probabilities: B x H x S x S. Only the plain path has it, and is then taken.
  at::Tensor dropout;
  /// Multiplies the scores, beside the usual 1 / sqrt(K).
  double gain = 1;
  Documents documents;
  /// If defined, one more score for each head, which joins the softmax but has no value.
  at::Tensor sinks_H;
  /// What the backward pass adds to, in fp32. Undefined if they are frozen.
  at::Tensor dsinks_H;
};

struct Attended {
  at::Tensor out_THK;
  /// From the gradient of the output to those of the inputs. Call it once.
  std::function<Qkv(const at::Tensor&)> backward;
};

/// Causal attention. Only the plain path may store all scores; the others compute them again backward.
Attended attention(Path path, const Qkv& inputs, const AttentionOptions& options);

/// Gives sinks to a kernel that has none. With the sinks in its log-sum-exps, and its output scaled to match, its own
/// backward pass is right.
class Sinks {
 public:
  /// Scales the output. Without sinks, nothing happens here or later.
  Sinks(const AttentionOptions& options, const at::Tensor& out_THK, const std::function<at::Tensor()>& log_sums_TH);

  /// `heads` is the dimension that counts them.
  at::Tensor joined(const at::Tensor& log_sums, std::int64_t heads) const;
  void add_gradient(const at::Tensor& out_THK, const at::Tensor& dout_THK) const;

 private:
  at::Tensor sinks_H_;
  at::Tensor dsinks_H_;
  /// The sink's probability.
  at::Tensor taken_TH_;
};

}  // namespace caravan::kernels
