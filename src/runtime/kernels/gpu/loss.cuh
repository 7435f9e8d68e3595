#pragma once

#include "runtime/kernels/gpu/prelude.cuh"

// Cross-entropy in place: one pass over a row of logits for its log-sum-exp, and one that overwrites it.
namespace caravan::kernels::gpu {

/// A sum of exponentials, kept as `scaled` x exp(`most`) so that it cannot overflow.
struct Exponentials {
  float most;
  float scaled;

  __device__ void raise_to(float value) {
    if (value <= most) return;
    scaled *= __expf(most - value);
    most = value;
  }
  __device__ void add(Exponentials other) {
    raise_to(other.most);
    scaled += other.scaled * __expf(other.most - most);
  }
};

template <typename T, int V>
__device__ void run(const LogSumExp& a) {
  __shared__ Exponentials of_warps[kWarps];
  const Index row = blockIdx.x;
  constexpr float kLowest = -3e38F;  // finite, so that two empty sums can be added
  Exponentials sum{kLowest, 0};
  for (int column = thread_in_block() * V; column < a.width; column += kThreads * V) {
    const Pack<V> logits = load<T, V>(a.logits, row, column);
    float most = kLowest;
    EACH(i) most = fmaxf(most, logits[i]);
    sum.raise_to(most);
    EACH(i) sum.scaled += __expf(logits[i] - sum.most);
  }
  sum.raise_to(warp_max(sum.most));
  sum.scaled = warp_sum(sum.scaled);
  if (lane() == 0) of_warps[warp_in_block()] = sum;
  __syncthreads();
  if (thread_in_block() > 0) return;
  for (int warp = 1; warp < kWarps; ++warp) sum.add(of_warps[warp]);
  a.log_sums[row] = sum.most + logf(sum.scaled);
  const Index target = a.targets[row] - a.first_column;
  a.target_logits[row] = target >= 0 && target < a.width ? load<T, 1>(a.logits, row, target)[0] : 0;
}

template <typename T, int V>
__device__ void run(const SoftmaxGradient& a) {
  const Index row = blockIdx.x;
  const Index target = a.targets[row] - a.first_column;
  const float scale = a.targets[row] >= 0 ? a.scale : 0;
  const float log_sum = a.log_sums[row];
  const float per_probability = a.targets[row] >= 0 ? a.scale + 2 * a.z_scale * log_sum : 0;
  for (int column = thread_in_block() * V; column < a.width; column += kThreads * V) {
    Pack<V> values = load<T, V>(a.logits, row, column);
    EACH(i) values[i] = __expf(values[i] - log_sum) * per_probability - (column + i == target ? scale : 0.0F);
    store<T, V>(a.logits, row, column, values);
  }
}

}  // namespace caravan::kernels::gpu
