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

  /// From each token's place in its document. They are on the host.
  static Documents of(std::span<const std::int32_t> positions);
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
};

struct Attended {
  at::Tensor out_THK;
  /// From the gradient of the output to those of the inputs. Call it once.
  std::function<Qkv(const at::Tensor&)> backward;
};

/// Causal attention. Only the plain path may store all scores; the others compute them again backward.
Attended attention(Path path, const Qkv& inputs, const AttentionOptions& options);

}  // namespace caravan::kernels
