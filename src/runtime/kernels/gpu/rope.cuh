#pragma once

#include "runtime/kernels/gpu/norm.cuh"

// QK-norm with RoPE. A thread holds both values of each of V pairs, so turning them needs no other thread.
namespace caravan::kernels::gpu {

template <int V>
struct Pairs {
  Pack<V> first;
  Pack<V> second;
};

// The values that turn come first and pair among themselves, and so do the others.
__device__ inline int first_of(const QkNormRope& a, int pair) { return pair < a.turned ? pair : a.turned + pair; }
__device__ inline int second_of(const QkNormRope& a, int pair) { return (pair < a.turned ? a.turned : a.pairs) + pair; }

/// The pairs from `pair` on, of the head that starts at `head`.
template <typename T, int V>
__device__ Pairs<V> load_pairs(const QkNormRope& a, const void* data, Index head, int pair) {
  if (!a.interleaved) return {load<T, V>(data, head + first_of(a, pair)), load<T, V>(data, head + second_of(a, pair))};
  const Pack<V> halves[2] = {load<T, V>(data, head + 2 * pair), load<T, V>(data, head + 2 * pair + V)};
  Pairs<V> pairs;
  EACH(i) pairs.first[i] = halves[2 * i / V][2 * i % V], pairs.second[i] = halves[(2 * i + 1) / V][(2 * i + 1) % V];
  return pairs;
}

template <typename T, int V>
__device__ void store_pairs(const QkNormRope& a, void* data, Index head, int pair, const Pairs<V>& pairs) {
  if (!a.interleaved) {
    store<T, V>(data, head + first_of(a, pair), pairs.first);
    store<T, V>(data, head + second_of(a, pair), pairs.second);
    return;
  }
  Pack<V> halves[2];
  EACH(i) halves[2 * i / V][2 * i % V] = pairs.first[i], halves[(2 * i + 1) / V][(2 * i + 1) % V] = pairs.second[i];
  store<T, V>(data, head + 2 * pair, halves[0]);
  store<T, V>(data, head + 2 * pair + V, halves[1]);
}

template <typename T, int V>
__device__ Pairs<V> load_weight(const QkNormRope& a, const HeadPart& part, int pair) {
  const Pairs<V> weight = load_pairs<T, V>(a, part.weight.data, 0, pair);
  return {plus(weight.first, a.offset), plus(weight.second, a.offset)};
}

template <int V>
__device__ Pairs<V> turn(const QkNormRope& a, const Pairs<V>& x, int token, int pair) {
  if (pair >= a.turned) return x;
  const Pack<V> cos = load<float, V>(a.cos, token % a.seq, pair);
  const Pack<V> sin = load<float, V>(a.sin, token % a.seq, pair);
  Pairs<V> turned;
  EACH(i) {
    turned.first[i] = x.first[i] * cos[i] - x.second[i] * sin[i] * a.direction;
    turned.second[i] = x.second[i] * cos[i] + x.first[i] * sin[i] * a.direction;
  }
  return turned;
}

/// One token's head.
struct Head {
  int token;
  int head;

  __device__ Index in(const Heads& view) const { return token * view.token_stride + head * view.head_stride; }
};

/// A thread's share of the work: a part, some of the heads in it, and in each of those the pairs from `pair` on.
template <int V>
struct HeadWalk {
  __device__ explicit HeadWalk(const QkNormRope& a)
      : part(blockIdx.y % a.parts == 0   ? a.q
             : blockIdx.y % a.parts == 1 ? a.k
                                         : a.v),
        first_pair(thread_in_block() % a.lanes * V),
        pair(static_cast<int>(blockIdx.y) / a.parts * a.lanes * V + first_pair) {}

  /// Calls `visit(head, writes)` equally often in all threads of a block, since they shuffle.
  template <typename Visit>
  __device__ void for_each_head(const QkNormRope& a, Visit visit) const {
    const int count = a.tokens * part.heads;
    const int each = kThreads / a.lanes;
    for (int first = static_cast<int>(blockIdx.x) * each; first < count; first += static_cast<int>(gridDim.x) * each) {
      const int own = first + thread_in_block() / a.lanes;
      const int read = own < count ? own : count - 1;
      visit(Head{read / part.heads, read % part.heads}, own < count && pair < a.pairs);
    }
  }

  HeadPart part;
  /// Where it starts in a sum over the whole head.
  int first_pair;
  int pair;
};

template <typename T, int V>
__device__ void run(const QkNormRope& a) {
  const HeadWalk<V> walk(a);
  const HeadPart& part = walk.part;
  walk.for_each_head(a, [&](Head head, bool writes) {
    float squares = 0;
    if (part.weight.data != nullptr) {
      for (int pair = walk.first_pair; pair < a.pairs; pair += a.lanes * V) {
        const Pairs<V> x = load_pairs<T, V>(a, part.in.data, head.in(part.in), pair);
        EACH(i) squares += x.first[i] * x.first[i] + x.second[i] * x.second[i];
      }
      squares = warp_sum(squares, a.lanes);
    }
    if (!writes) return;
    Pairs<V> x = load_pairs<T, V>(a, part.in.data, head.in(part.in), walk.pair);
    if (part.weight.data != nullptr) {
      const float scale = rsqrtf(squares / (2 * a.pairs) + a.epsilon);
      const Pairs<V> weight = load_weight<T, V>(a, part, walk.pair);
      EACH(i) x.first[i] *= scale * weight.first[i], x.second[i] *= scale * weight.second[i];
    }
    store_pairs<T, V>(a, part.out.data, head.in(part.out), walk.pair,
                      part.turns ? turn(a, x, head.token, walk.pair) : x);
  });
}

/// Sums what the block's threads hold for the same pairs, into its row of partial sums.
template <int V>
__device__ void store_block_sum(const QkNormRope& a, const HeadWalk<V>& walk, Pairs<V> own) {
  __shared__ Pairs<V> all[kThreads];
  all[thread_in_block()] = own;
  __syncthreads();
  if (thread_in_block() >= a.lanes || walk.pair >= a.pairs) return;
  for (int other = thread_in_block() + a.lanes; other < kThreads; other += a.lanes) {
    EACH(i) own.first[i] += all[other].first[i], own.second[i] += all[other].second[i];
  }
  store_pairs<float, V>(a, walk.part.partials.data, blockIdx.x * walk.part.partials.stride, walk.pair, own);
}

template <typename T, int V>
__device__ void run(const QkNormRopeBackward& a) {
  const HeadWalk<V> walk(a);
  const HeadPart& part = walk.part;
  if (part.weight.data == nullptr) return run<T, V>(static_cast<const QkNormRope&>(a));
  Pairs<V> dweight{};
  walk.for_each_head(a, [&](Head head, bool writes) {
    const auto dy_at = [&](int pair) {
      return turn(a, load_pairs<T, V>(a, part.in.data, head.in(part.in), pair), head.token, pair);
    };
    float squares = 0;
    float dot = 0;
    for (int pair = walk.first_pair; pair < a.pairs; pair += a.lanes * V) {
      const Pairs<V> x = load_pairs<T, V>(a, part.x.data, head.in(part.x), pair);
      const Pairs<V> weight = load_weight<T, V>(a, part, pair);
      const Pairs<V> dy = dy_at(pair);
      EACH(i) {
        squares += x.first[i] * x.first[i] + x.second[i] * x.second[i];
        dot += dy.first[i] * weight.first[i] * x.first[i] + dy.second[i] * weight.second[i] * x.second[i];
      }
    }
    squares = warp_sum(squares, a.lanes);
    const NormSlopes slope = norm_slopes(squares, warp_sum(dot, a.lanes), 2 * a.pairs, a.epsilon);
    if (!writes) return;
    const Pairs<V> x = load_pairs<T, V>(a, part.x.data, head.in(part.x), walk.pair);
    const Pairs<V> weight = load_weight<T, V>(a, part, walk.pair);
    Pairs<V> d = dy_at(walk.pair);
    EACH(i) {
      dweight.first[i] += slope.scale * d.first[i] * x.first[i];
      dweight.second[i] += slope.scale * d.second[i] * x.second[i];
      d.first[i] = slope.scale * d.first[i] * weight.first[i] - slope.pull * x.first[i];
      d.second[i] = slope.scale * d.second[i] * weight.second[i] - slope.pull * x.second[i];
    }
    store_pairs<T, V>(a, part.out.data, head.in(part.out), walk.pair, d);
  });
  if (part.partials.data != nullptr) store_block_sum(a, walk, dweight);
}

}  // namespace caravan::kernels::gpu
