#pragma once

#include "runtime/kernels/gpu/prelude.cuh"

namespace caravan::kernels::gpu {

template <typename T, int V>
__device__ void run(const AdamWStep& a) {
  const Index at = thread_in_grid() * V;
  if (at >= a.size) return;
  const float scale = *a.gradient_scale;
  const Pack<V> gradient = load<float, V>(a.gradient, 0, at);
  Pack<V> value = load<float, V>(a.value, 0, at);
  Pack<V> mean = load<float, V>(a.mean, 0, at);
  Pack<V> variance = load<float, V>(a.variance, 0, at);
  store<float, V>(a.gradient, 0, at, {});
  if (scale != scale) return;
  EACH(i) {
    const float scaled = gradient[i] * scale;
    mean[i] += (1 - a.beta1) * (scaled - mean[i]);
    variance[i] = a.beta2 * variance[i] + (1 - a.beta2) * scaled * scaled;
    value[i] = value[i] * a.keep - a.step_size * mean[i] / (sqrtf(variance[i]) * a.variance_scale + a.epsilon);
  }
  store<float, V>(a.value, 0, at, value);
  store<float, V>(a.mean, 0, at, mean);
  store<float, V>(a.variance, 0, at, variance);
  if (a.copy.data != nullptr) store<T, V>(a.copy, 0, at, value);
}

template <typename T, int V>
__device__ void run(const SumOfSquares& a) {
  __shared__ float of_warps[kWarps];
  float squares = 0;
  for (Index at = thread_in_grid() * V; at < a.size; at += static_cast<Index>(gridDim.x) * kThreads * V) {
    const Pack<V> x = load<T, V>(a.x, 0, at);
    EACH(i) squares += x[i] * x[i];
  }
  squares = warp_sum(squares);
  if (lane() == 0) of_warps[warp_in_block()] = squares;
  __syncthreads();
  if (thread_in_block() > 0) return;
  double sum = 0;
  for (const float part : of_warps) sum += part;
  a.sums[blockIdx.x] = sum;
}

}  // namespace caravan::kernels::gpu
