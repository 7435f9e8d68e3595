#pragma once

#include "runtime/kernels/gpu/activation.cuh"

// A short causal convolution of each channel. The tokens that neighbouring threads share come from the cache.
namespace caravan::kernels::gpu {

/// How many earlier tokens a token's document has.
__device__ inline int position_of(const Convolution& a, Index token) {
  return a.positions != nullptr ? a.positions[token] : static_cast<int>(token % a.seq);
}

template <typename T, int V>
__device__ Pack<V> tap_at(const Convolution& a, const Matrix& taps, PackPlace place, int distance) {
  return load<T, V>(taps, a.tap_count - 1 - distance, place.head * a.shape.width + place.column);
}

template <typename T, int V>
__device__ void run(const Convolve& a) {
  const PackPlace place = place_of(a.shape, thread_in_grid() * V);
  if (place.token >= a.shape.tokens) return;
  const int position = position_of(a, place.token);
  Pack<V> sum{};
  for (int distance = 0; distance < a.tap_count && distance <= position; ++distance) {
    const Pack<V> x = load<T, V>(a.x.data, place.in(a.x, -distance));
    const Pack<V> tap = tap_at<T, V>(a, a.taps, place, distance);
    EACH(i) sum[i] += x[i] * tap[i];
  }
  Pack<V> y = a.backward ? load<T, V>(a.y.data, place.in(a.y)) : sum;
  EACH(i) {
    const Activated opened = activate(a.activation, sum[i]);
    y[i] = a.backward ? y[i] * opened.slope : opened.value;
  }
  store<T, V>(a.y.data, place.in(a.y), y);
}

template <typename T, int V>
__device__ void run(const ConvolveBack& a) {
  const PackPlace place = place_of(a.shape, thread_in_grid() * V);
  if (place.token >= a.shape.tokens) return;
  Pack<V> sum{};
  for (int distance = 0; distance < a.tap_count && place.token + distance < a.shape.tokens; ++distance) {
    if (position_of(a, place.token + distance) < distance) break;
    const Pack<V> x = load<T, V>(a.x.data, place.in(a.x, distance));
    const Pack<V> tap = tap_at<T, V>(a, a.taps, place, distance);
    EACH(i) sum[i] += x[i] * tap[i];
  }
  store<T, V>(a.y.data, place.in(a.y), sum);
}

template <typename T, int V>
__device__ void run(const ConvolveTaps& a) {
  // The taps take the place of the tokens.
  PackPlace place = place_of(a.shape, thread_in_grid() * V);
  if (place.token >= a.tap_count) return;
  const int distance = a.tap_count - 1 - static_cast<int>(place.token);
  const Index first = static_cast<Index>(blockIdx.y) * a.stretch;
  Pack<V> sum{};
  const Index end = first + a.stretch < a.shape.tokens ? first + a.stretch : a.shape.tokens;
#pragma unroll 1
  for (place.token = first; place.token < end; ++place.token) {
    if (position_of(a, place.token) < distance) continue;
    const Pack<V> x = load<T, V>(a.x.data, place.in(a.x, -distance));
    const Pack<V> y = load<T, V>(a.y.data, place.in(a.y));
    EACH(i) sum[i] += x[i] * y[i];
  }
  store<float, V>(a.partials, blockIdx.y, thread_in_grid() * V, sum);
}

}  // namespace caravan::kernels::gpu
