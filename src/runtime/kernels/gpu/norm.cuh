#pragma once

#include "runtime/kernels/gpu/prelude.cuh"

// RMS norms. A row is read twice, the second time from the cache, so that a row of any width needs few registers.
namespace caravan::kernels::gpu {

template <int V>
__device__ Pack<V> plus(Pack<V> weight, float offset) {
  EACH(i) weight[i] += offset;
  return weight;
}

template <typename T, int V>
__device__ void run(const Norm& a) {
  const Index row = warp_in_grid();
  if (row >= a.rows) return;
  float squares = 0;
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    Pack<V> x = load<T, V>(a.x, row, column);
    if (a.residual.data != nullptr) {
      const Pack<V> residual = load<T, V>(a.residual, row, column);
      EACH(i) x[i] = rounded<T>(x[i] + residual[i]);
      store<T, V>(a.x, row, column, x);
    }
    EACH(i) squares += x[i] * x[i];
  }
  const float scale = rsqrtf(warp_sum(squares) / a.width + a.epsilon);
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    Pack<V> x = load<T, V>(a.x, row, column);
    const Pack<V> weight = plus(load<T, V>(a.weight, 0, column), a.offset);
    EACH(i) x[i] *= scale * weight[i];
    store<T, V>(a.y, row, column, x);
  }
}

/// Of one row. With them, dx = scale x dy x weight - pull x x, and the weight's gradient is scale x dy x x.
struct NormSlopes {
  float scale;
  float pull;
};

/// `dot` is the sum of dy x weight x x.
__device__ inline NormSlopes norm_slopes(float squares, float dot, int width, float epsilon) {
  const float scale = rsqrtf(squares / width + epsilon);
  return {scale, dot * scale * scale * scale / width};
}

/// First a warp takes a row, for its sums; then a thread takes a column, for the weight's gradient.
template <typename T, int V>
__device__ void run(const NormBackward& a) {
  __shared__ NormSlopes slopes[kWarps];
  const Index own_first = static_cast<Index>(blockIdx.x) * kWarps;
  for (Index first = own_first; first < a.rows; first += static_cast<Index>(gridDim.x) * kWarps) {
    if (const Index row = first + warp_in_block(); row < a.rows) {
      float squares = 0;
      float dot = 0;
      for (int column = lane() * V; column < a.width; column += kLanes * V) {
        const Pack<V> x = load<T, V>(a.x, row, column);
        const Pack<V> dy = load<T, V>(a.dy, row, column);
        const Pack<V> weight = plus(load<T, V>(a.weight, 0, column), a.offset);
        EACH(i) squares += x[i] * x[i], dot += dy[i] * weight[i] * x[i];
      }
      squares = warp_sum(squares);
      dot = warp_sum(dot);
      if (lane() == 0) slopes[warp_in_block()] = norm_slopes(squares, dot, a.width, a.epsilon);
    }
    __syncthreads();
    const bool trained = a.partials.data != nullptr;
    for (int column = thread_in_block() * V; column < a.width; column += kThreads * V) {
      const Pack<V> weight = plus(load<T, V>(a.weight, 0, column), a.offset);
      Pack<V> dweight = trained && first != own_first ? load<float, V>(a.partials, blockIdx.x, column) : Pack<V>{};
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        const Index row = first + warp;
        if (row >= a.rows) break;
        const NormSlopes slope = slopes[warp];
        const Pack<V> x = load<T, V>(a.x, row, column);
        const Pack<V> dy = load<T, V>(a.dy, row, column);
        Pack<V> dx = a.residual.data != nullptr ? load<T, V>(a.residual, row, column) : Pack<V>{};
        EACH(i) {
          dx[i] += slope.scale * dy[i] * weight[i] - slope.pull * x[i];
          dweight[i] += slope.scale * dy[i] * x[i];
        }
        store<T, V>(a.dx, row, column, dx);
      }
      if (trained) store<float, V>(a.partials, blockIdx.x, column, dweight);
    }
    __syncthreads();
  }
}

template <typename T, int V>
__device__ void run(const SumRows& a) {
  __shared__ float sums[kWarps][kLanes];
  const int column = static_cast<int>(blockIdx.x) * kLanes + lane();
  float sum = 0;
  if (column < a.width) {
#pragma unroll 8
    for (int row = warp_in_block(); row < a.rows; row += kWarps) sum += a.partials[Index{row} * a.width + column];
  }
  sums[warp_in_block()][lane()] = sum;
  __syncthreads();
  if (warp_in_block() > 0 || column >= a.width) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += sums[warp][lane()];
  a.sum[column] += sum;
}

}  // namespace caravan::kernels::gpu
