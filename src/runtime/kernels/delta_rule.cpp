#include "runtime/kernels/delta_rule.h"

#include <ATen/ops/addcmul.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/stack.h>

#include "base/math.h"
#include "runtime/kernels/linear.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;

template <typename Change>
DeltaInputs each(const DeltaInputs& x, Change change) {
  return {change(x.q_THK), change(x.k_THK), change(x.v_THK), change(x.beta_TH), change(x.decay_TH)};
}

at::Tensor token_by_token(const DeltaRule& rule, const DeltaInputs& inputs) {
  const Index heads = inputs.v_THK.size(1);
  const auto tokens_of = [&](const at::Tensor& x) {
    const at::Tensor all = x.to(at::kFloat).repeat_interleave(heads / x.size(1), 1);
    return all.reshape({-1, rule.seq, heads, 1, x.dim() == 3 ? x.size(2) : 1}).unbind(1);
  };
  const at::Tensor goes_on = rule.documents.positions_among(inputs.v_THK, rule.seq).gt(0).unsqueeze(1);
  const auto [q, k, v, beta, kept] =
      std::tuple(tokens_of(inputs.q_THK), tokens_of(inputs.k_THK), tokens_of(inputs.v_THK), tokens_of(inputs.beta_TH),
                 tokens_of(inputs.decay_TH.exp().mul(goes_on)));
  at::Tensor state = k[0].new_zeros({k[0].size(0), heads, k[0].size(3), v[0].size(3)});
  std::vector<at::Tensor> outputs;
  for (Index t = 0; t < rule.seq; ++t) {
    state = state.mul(kept[t]);
    state = state.addcmul(k[t].mT(), v[t].sub(k[t].matmul(state)).mul(beta[t]));
    outputs.push_back(q[t].matmul(state));
  }
  return at::stack(outputs, 1).view(inputs.v_THK.sizes()).to(inputs.v_THK.scalar_type());
}

constexpr Index kChunk = 64;

/// Some heads of some sequences, cut into chunks. Every tensor is a stack of matrices, by chunk, sequence and head.
///
/// Within a chunk that starts from state S, let M hold how much of token j's write is left at token i, e how much of S
/// is left at each token, and f how much of each write is left at the end. Then what the tokens write, U, solves (I +
/// beta (K K' * M below the diagonal)) U = beta (V - e K S). The output is e Q S + (Q K' * M) U, and the next state is
/// S, as far as it is left, plus (f K)' U. Only that last step has to wait for the chunk before.
class Chunks {
 public:
  Chunks(Path path, Index seq, const DeltaInputs& inputs, const at::Tensor& positions_T)
      : path_(path),
        seq_(seq),
        count_(ceil_div(seq, kChunk)),
        sequences_(inputs.v_THK.size(0) / seq),
        heads_(inputs.v_THK.size(1)),
        in_(each(inputs, [this](const at::Tensor& x) { return to_chunks(x); })) {
    find_decays(to_chunks(positions_T.unsqueeze(1)));
    const auto& [q, k, v, beta, decay] = in_;
    scores_ = times(q, k.mT()).mul_(left_);
    overlaps_ = times(k, k.mT()).mul_(left_).tril_(-1);
    const at::Tensor identity = k.new_ones({kChunk}).diag();
    inverse_ = at::linalg_solve_triangular(overlaps_.mul(beta), identity, false, true, /*unitriangular=*/true);
    writes_ = times(inverse_, v.mul(beta));
    erasing_ = times(inverse_, k.mul(beta.mul(entering_).neg_()));
    lasting_keys_ = k.mul(leaving_);
    find_states();
  }

  void write_output(const at::Tensor& out_THK) const {
    const at::Tensor out = times(in_.q_THK, states_).mul_(entering_);
    add(out, scores_, writes_);
    from_chunks(out, out_THK);
  }

  void write_gradients(const at::Tensor& dout_THK, const DeltaInputs& gradients) const {
    const auto& [q, k, v, beta, decay] = in_;
    const at::Tensor dout = to_chunks(dout_THK);
    const at::Tensor dwrites = times(scores_.mT(), dout);
    const at::Tensor dstates = states_gradient(dout, dwrites);
    const auto dots = [](const at::Tensor& a, const at::Tensor& b) { return a.mul(b).sum(2, true); };

    // Of the system's right side, and of the matrices that M was multiplied into.
    const at::Tensor dright = times(inverse_.mT(), dwrites);
    const at::Tensor doverlaps = times(dright, writes_.mT()).tril_(-1).neg_();
    const at::Tensor dscores = times(dout, writes_.mT());
    // Of Q, K and K where they meet a state.
    const at::Tensor dq = times(dout, states_.mT()).mul_(entering_);
    const at::Tensor derased = times(dright, states_.mT()).mul_(entering_);
    const at::Tensor dk = times(writes_, dstates.mT()).mul_(leaving_);

    const at::Tensor erased = dots(derased, k);
    const at::Tensor lasting = dots(dk, k);
    const at::Tensor pairs = doverlaps.mul(overlaps_);
    from_chunks(dots(dright, v).sub_(erased).add_(pairs.sum(2, true)), gradients.beta_TH);
    from_chunks(dright.mul_(beta), gradients.v_THK);
    pairs.mul_(beta).addcmul_(dscores, scores_);
    const at::Tensor dsums = dots(dq, q).sub_(erased.mul_(beta)).sub_(lasting);
    dsums.add_(pairs.sum(2, true)).sub_(pairs.sum(1).unsqueeze(2));
    dsums.narrow(1, kChunk - 1, 1).add_(lasting.sum(1, true)).addcmul_(dstates.mul(states_).sum({1, 2}, true), kept_);
    from_chunks(dsums.squeeze(2).mm(up_to_.t()).unsqueeze(2), gradients.decay_TH);

    dscores.mul_(left_);
    doverlaps.mul_(left_).mul_(beta);
    add(dq, dscores, k);
    add(dk.addcmul_(derased, beta, -1), dscores.mT(), q);
    add(dk, doverlaps.add(doverlaps.mT()), k);
    from_chunks(dq, gradients.q_THK);
    from_chunks(dk, gradients.k_THK);
  }

 private:
  at::Tensor times(const at::Tensor& a, const at::Tensor& b) const { return batched_matmul(path_, a, b); }
  void add(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) const {
    add_batched_matmul(path_, sum, a, b);
  }
  at::Tensor of_chunk(const at::Tensor& all, Index chunk) const {
    return all.narrow(0, chunk * sequences_ * heads_, sequences_ * heads_);
  }

  /// In fp32, with a copy for each head of values. The last chunk is filled up with zeros, which write nothing.
  at::Tensor to_chunks(const at::Tensor& x) const {
    at::Tensor x_BSHK = (x.dim() == 2 ? x.unsqueeze(2) : x).unflatten(0, {sequences_, seq_});
    if (seq_ % kChunk != 0) x_BSHK = at::constant_pad_nd(x_BSHK, {0, 0, 0, 0, 0, count_ * kChunk - seq_});
    const Index width = x_BSHK.size(3);
    return x.new_empty({count_, sequences_, x.size(1), heads_ / x.size(1), kChunk, width}, at::kFloat)
        .copy_(x_BSHK.unflatten(1, {count_, kChunk}).permute({1, 0, 3, 2, 4}).unsqueeze(3))
        .view({-1, kChunk, width});
  }

  /// Copies are summed.
  void from_chunks(const at::Tensor& chunks, const at::Tensor& x) const {
    const Index copies = heads_ / x.size(1);
    const at::Tensor all = chunks.view({count_, sequences_, x.size(1), copies, kChunk, -1});
    const at::Tensor x_BNCHK = (copies == 1 ? all.squeeze(3) : all.sum(3)).permute({1, 0, 3, 2, 4});
    const at::Tensor x_BSHK = (x.dim() == 2 ? x.unsqueeze(2) : x).unflatten(0, {sequences_, seq_});
    if (seq_ % kChunk == 0) {
      x_BSHK.unflatten(1, {count_, kChunk}).copy_(x_BNCHK);
    } else {
      x_BSHK.copy_(x_BNCHK.flatten(1, 2).narrow(1, 0, seq_));
    }
  }

  void find_decays(const at::Tensor& positions) {
    // Less than this is nothing beside the other terms, and its products would be denormal, which CPUs are slow at.
    static constexpr double kLeastLog = -30;
    const at::Tensor places = at::arange(kChunk, positions.options()).unsqueeze(1);
    const at::Tensor distances = places.sub(places.t());
    // A GEMM, since a GPU's running sums do not repeat bit for bit.
    up_to_ = distances.le(0).to(at::kFloat);
    const at::Tensor sums = in_.decay_TH.squeeze(2).mm(up_to_).unsqueeze(2);
    const auto share_left = [](const at::Tensor& logs, const at::Tensor& is_gone) {
      return logs.clamp(kLeastLog, 0).exp_().masked_fill_(is_gone.logical_or_(logs.lt(kLeastLog)), 0);
    };
    left_ = share_left(sums.sub(sums.mT()), distances.gt(positions).logical_or_(distances.lt(0)));
    entering_ = share_left(sums, positions.le(places));
    leaving_ = left_.select(1, -1).unsqueeze(2);
    kept_ = entering_.narrow(1, kChunk - 1, 1);
  }

  /// Completes the writes, which so far assume a state of zero.
  void find_states() {
    states_ = writes_.new_empty({writes_.size(0), erasing_.size(2), writes_.size(2)});
    of_chunk(states_, 0).zero_();
    for (Index chunk = 1; chunk < count_; ++chunk) {
      at::Tensor state = of_chunk(states_, chunk);
      at::mul_out(state, of_chunk(states_, chunk - 1), of_chunk(kept_, chunk - 1));
      add(state, of_chunk(lasting_keys_, chunk - 1).mT(), of_chunk(writes_, chunk - 1));
      add(of_chunk(writes_, chunk), of_chunk(erasing_, chunk), state);
    }
  }

  /// Of the state that each chunk leaves. Completes the gradient of the writes.
  at::Tensor states_gradient(const at::Tensor& dout, const at::Tensor& dwrites) const {
    const at::Tensor dread = times(in_.q_THK.mul(entering_).mT(), dout);
    at::Tensor dstates = dread.new_empty(dread.sizes());
    of_chunk(dstates, count_ - 1).zero_();
    for (Index chunk = count_ - 1; chunk > 0; --chunk) {
      at::Tensor dstate = of_chunk(dstates, chunk - 1);
      at::addcmul_out(dstate, of_chunk(dread, chunk), of_chunk(dstates, chunk), of_chunk(kept_, chunk));
      add(dstate, of_chunk(erasing_, chunk).mT(), of_chunk(dwrites, chunk));
      add(of_chunk(dwrites, chunk - 1), of_chunk(lasting_keys_, chunk - 1), dstate);
    }
    return dstates;
  }

  Path path_;
  Index seq_;
  Index count_;
  Index sequences_;
  Index heads_;
  DeltaInputs in_;
  /// Ones on and above the diagonal.
  at::Tensor up_to_;
  // M, e, f, and the last of e.
  at::Tensor left_;
  at::Tensor entering_;
  at::Tensor leaving_;
  at::Tensor kept_;
  // Q K' * M, K K' * M below the diagonal, and the system's inverse.
  at::Tensor scores_;
  at::Tensor overlaps_;
  at::Tensor inverse_;
  /// U.
  at::Tensor writes_;
  /// What U gains, times S.
  at::Tensor erasing_;
  /// f K.
  at::Tensor lasting_keys_;
  /// S at the start of each chunk.
  at::Tensor states_;
};

/// Calls `body(chunks, part)`, where `part` cuts a tensor by token and head down to those chunks'. A GPU takes all at
/// once. A CPU's threads take one sequence at a time, and as many heads as stay in the cache.
template <typename Body>
void in_tiles(const DeltaRule& rule, const DeltaInputs& inputs, Body body) {
  const at::Tensor& v = inputs.v_THK;
  const at::Tensor positions = rule.documents.positions_among(v, rule.seq);
  if (!v.is_cpu()) return body(Chunks(rule.path, rule.seq, inputs, positions), [](const at::Tensor& x) { return x; });
  constexpr Index kCachedValues = 1 << 16;
  const Index key_heads = inputs.k_THK.size(1);
  const Index values_each = rule.seq * (v.size(1) / key_heads) * std::max(v.size(2), kChunk);
  const Index heads_at_once = std::max<Index>(kCachedValues / values_each, 1);
  const Index tiles = ceil_div(key_heads, heads_at_once);
  tuned::parallel(v.size(0) / rule.seq * tiles, 1, [&](Index first, Index end) {
    for (Index tile = first; tile < end; ++tile) {
      const auto tokens = [&](const at::Tensor& x) { return x.narrow(0, tile / tiles * rule.seq, rule.seq); };
      const auto part = [&](const at::Tensor& x) {
        const Index heads = heads_at_once * (x.size(1) / key_heads);
        return tokens(x).slice(1, tile % tiles * heads, (tile % tiles + 1) * heads);
      };
      body(Chunks(rule.path, rule.seq, each(inputs, part), tokens(positions)), part);
    }
  });
}

}  // namespace

at::Tensor DeltaRule::forward(const DeltaInputs& inputs) const {
  if (path == Path::Plain) return token_by_token(*this, inputs);
  at::Tensor out = inputs.v_THK.new_empty(inputs.v_THK.sizes());
  in_tiles(*this, inputs, [&](const Chunks& chunks, const auto& part) { chunks.write_output(part(out)); });
  return out;
}

DeltaInputs DeltaRule::backward(const DeltaInputs& inputs, const at::Tensor& dout_THK) const {
  if (path == Path::Plain) {
    const DeltaInputs leaves = each(inputs, [](const at::Tensor& x) { return x.detach().requires_grad_(); });
    token_by_token(*this, leaves).backward(dout_THK);
    return each(leaves, [](const at::Tensor& leaf) { return leaf.grad().contiguous(); });
  }
  DeltaInputs gradients = each(inputs, [](const at::Tensor& x) { return x.new_empty(x.sizes()); });
  in_tiles(*this, inputs, [&](const Chunks& chunks, const auto& part) {
    chunks.write_gradients(part(dout_THK), each(gradients, part));
  });
  return gradients;
}

}  // namespace caravan::kernels
