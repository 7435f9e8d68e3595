#include "runtime/kernels/gpu/attention.h"

#include <ATen/SDPBackend.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include "base/math.h"

namespace caravan::kernels::gpu {
namespace {

using Index = std::int64_t;

/// Flash attention has no wider heads.
constexpr Index kWidestFlashHead = 256;

template <typename Change>
Qkv each(const Qkv& x, Change change) {
  return {change(x.q), change(x.k), change(x.v)};
}

/// Makes heads as wide as a library wants them, with zeros, which change no score.
at::Tensor padded(const at::Tensor& x, Index width) {
  return x.size(-1) == width ? x : at::constant_pad_nd(x, {0, width - x.size(-1)});
}

/// What a library returned, as THK and as wide as `like`.
at::Tensor as_tokens(const at::Tensor& x, const at::Tensor& like) {
  return x.flatten(0, -3).narrow(2, 0, like.size(2));
}

/// What all the libraries' calls have in common. They make their padded copies again for the backward pass, and so
/// save no more than the inputs and the output.
struct Call {
  Qkv in;
  AttentionOptions options;
  double scale;

  bool packed() const { return options.documents.starts.defined(); }
  bool windowed() const { return options.window > 0 && options.window < options.seq; }
  Index longest() const { return packed() ? options.documents.longest : options.seq; }
  std::optional<at::Tensor> starts() const { return packed() ? std::optional(options.documents.starts) : std::nullopt; }
  at::Tensor by_sequence(const at::Tensor& x_THK) const { return x_THK.unflatten(0, {-1, options.seq}); }
  at::Tensor by_head(const at::Tensor& x_THK) const { return by_sequence(x_THK).transpose(1, 2); }

  /// As TH, from a library's log-sum-exps by sequence, head and token. It may pad the tokens.
  at::Tensor by_token(const at::Tensor& log_sums_BHS) const {
    const at::Tensor padded_BSH = log_sums_BHS.flatten(2).transpose(1, 2);
    TORCH_CHECK(padded_BSH.size(2) == in.q.size(1), "attention's log-sum-exps have an unknown layout");
    if (!packed()) return padded_BSH.narrow(1, 0, options.seq).flatten(0, 1);
    const at::Tensor& positions = options.documents.positions;
    const at::Tensor document = positions.eq(0).cumsum(0).sub_(1);
    return padded_BSH.flatten(0, 1).index_select(0, document.mul_(padded_BSH.size(1)).add_(positions));
  }
};

/// ATen knows for which GPUs, versions and heads that is the faster, and that it does not repeat bit for bit.
bool prefers_cudnn(const Call& call) {
  if (call.packed() || call.windowed()) return false;
  // With gradients, so that it asks what the backward pass takes too.
  const auto [q, k, v] = each(call.in, [&](const at::Tensor& x) { return call.by_head(x).detach().requires_grad_(); });
  return at::_fused_sdp_choice(q, k, v, {}, 0, /*is_causal=*/true, call.scale, /*enable_gqa=*/q.size(1) != k.size(1)) ==
         static_cast<Index>(at::SDPBackend::cudnn_attention);
}

Attended cudnn(const Call& call) {
  const Qkv in = each(call.in, [&](const at::Tensor& x) { return call.by_head(x); });
  const auto saved = at::_scaled_dot_product_cudnn_attention(in.q, in.k, in.v, {}, /*compute_log_sumexp=*/true, 0,
                                                             /*is_causal=*/true, false, call.scale);
  const auto by_token = [](const at::Tensor& x_BHSK) { return x_BHSK.transpose(1, 2).flatten(0, 1); };
  const at::Tensor out = by_token(std::get<0>(saved)).contiguous();
  const Sinks sinks(call.options, out, [&] { return call.by_token(std::get<1>(saved)); });
  return {out, [=](const at::Tensor& dout) {
            const auto& [own_out, log_sums, starts_q, starts_k, most_q, most_k, seed, offset, unused] = saved;
            sinks.add_gradient(out, dout);
            const auto [dq, dk, dv] = at::_scaled_dot_product_cudnn_attention_backward_symint(
                call.by_head(dout), in.q, in.k, in.v, call.by_head(out), sinks.joined(log_sums, 1), seed, offset, {},
                starts_q, starts_k, most_q, most_k, 0, /*is_causal=*/true, call.scale);
            return each({dq, dk, dv}, by_token);
          }};
}

Attended flash(const Call& call) {
  const Index width = round_up<Index>(std::max(call.in.q.size(2), call.in.v.size(2)), 8);
  const auto shaped = [=](const at::Tensor& x) { return padded(call.packed() ? x : call.by_sequence(x), width); };
  // It counts the keys to the left of the query's own.
  const auto left = call.windowed() ? std::optional(call.options.window - 1) : std::nullopt;
  const auto right = call.windowed() ? std::optional<Index>(0) : std::nullopt;
  const Qkv in = each(call.in, shaped);
  const auto saved =
      at::_flash_attention_forward(in.q, in.k, in.v, call.starts(), call.starts(), call.longest(), call.longest(), 0,
                                   /*is_causal=*/true, false, call.scale, left, right);
  const at::Tensor out = as_tokens(std::get<0>(saved), call.in.v).contiguous();
  // Those of packed documents are by head and token.
  const at::Tensor& own_sums = std::get<1>(saved);
  const Sinks sinks(call.options, out, [&] { return call.packed() ? own_sums.t() : call.by_token(own_sums); });
  return {out,
          [=, log_sums = sinks.joined(own_sums, call.packed() ? 0 : 1), state = std::get<2>(saved),
           unused = std::get<3>(saved)](const at::Tensor& dout) -> Qkv {
            sinks.add_gradient(out, dout);
            const auto [q, k, v] = each(call.in, shaped);
            const at::Tensor& starts = call.options.documents.starts;
            const auto [dq, dk, dv] = at::_flash_attention_backward(
                shaped(dout), q, k, v, shaped(out), log_sums, starts, starts, call.longest(), call.longest(), 0,
                /*is_causal=*/true, state, unused, call.scale, left, right);
            return {as_tokens(dq, call.in.q), as_tokens(dk, call.in.k), as_tokens(dv, call.in.v)};
          }};
}

/// The only one that takes fp32. It wants keys for every head, and packed documents as one sequence.
Attended memory_efficient(const Call& call) {
  constexpr Index kCausalFromTopLeft = 1;
  const Index heads = call.in.q.size(1);
  const auto shaped = [=](const at::Tensor& x) {
    const Index copies = heads / x.size(1);
    const at::Tensor all = copies == 1 ? x : x.unsqueeze(2).expand({-1, -1, copies, -1}).contiguous().flatten(1, 2);
    return padded(call.packed() ? all.unsqueeze(0) : call.by_sequence(all), round_up<Index>(x.size(2), 8));
  };
  const auto window = call.windowed() ? std::optional(call.options.window) : std::nullopt;
  const Qkv in = each(call.in, shaped);
  const auto saved =
      at::_efficient_attention_forward(in.q, in.k, in.v, {}, call.starts(), call.starts(), call.longest(),
                                       call.longest(), 0, kCausalFromTopLeft, true, call.scale, {}, window);
  const at::Tensor out = as_tokens(std::get<0>(saved), call.in.v).contiguous();
  const Sinks sinks(call.options, out, [&] { return call.by_token(std::get<1>(saved)); });
  return {out,
          [=, log_sums = sinks.joined(std::get<1>(saved), 1), seed = std::get<2>(saved),
           offset = std::get<3>(saved)](const at::Tensor& dout) -> Qkv {
            sinks.add_gradient(out, dout);
            const auto [q, k, v] = each(call.in, shaped);
            const auto [dq, dk, dv, unused] = at::_efficient_attention_backward(
                shaped(dout), q, k, v, {}, shaped(out), call.starts(), call.starts(), call.longest(), call.longest(),
                log_sums, 0, seed, offset, kCausalFromTopLeft, false, call.scale, {}, window);
            const auto shared = [&](const at::Tensor& d, const at::Tensor& x) {
              return x.size(1) == heads ? as_tokens(d, x) : as_tokens(d, x).unflatten(1, {x.size(1), -1}).sum(2);
            };
            return {shared(dq, call.in.q), shared(dk, call.in.k), shared(dv, call.in.v)};
          }};
}

}  // namespace

Attended attend(const Qkv& inputs, const AttentionOptions& options, double scale) {
  const Call call{inputs, options, scale};
  if (inputs.q.scalar_type() == at::kFloat || std::max(inputs.q.size(2), inputs.v.size(2)) > kWidestFlashHead)
    return memory_efficient(call);
  return prefers_cudnn(call) ? cudnn(call) : flash(call);
}

}  // namespace caravan::kernels::gpu
