#pragma once

#include "runtime/kernels/gpu/arguments.h"

// All that the kernels ask of CUDA: thread indices, shared memory, __syncthreads, a butterfly shuffle, atomicAdd on
// whole numbers, and a few functions of floats. HIP and the tests' emulated GPU have the same.
namespace caravan::kernels::gpu {

struct Bf16 {
  unsigned short bits;
};

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(Bf16 value) { return __uint_as_float(static_cast<unsigned>(value.bits) << 16U); }

__device__ inline void narrow(float value, float& to) { to = value; }
/// To the nearest, and a tie to the even one.
__device__ inline void narrow(float value, Bf16& to) {
  const unsigned bits = __float_as_uint(value);
  to.bits = value != value ? 0x7FC0 : static_cast<unsigned short>((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U);
}

/// What `value` is after it has been stored as a T.
template <typename T>
__device__ float rounded(float value) {
  T stored;
  narrow(value, stored);
  return widen(stored);
}

__device__ inline float minus_infinity() { return __uint_as_float(0xFF800000U); }

/// A thread's neighbouring values, in fp32.
template <int V>
struct Pack {
  float values[V];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// The compiler moves 16 bytes with one instruction, as long as memory is indexed as an array of these.
template <typename T, int V>
struct alignas(V == 1 ? sizeof(T) : 16) Stored {
  T values[V];
};

#define EACH(i) _Pragma("unroll") for (int i = 0; i < V; ++i)

template <typename T, int V>
__device__ Pack<V> load(const void* data, Index at) {
  const Stored<T, V> stored = static_cast<const Stored<T, V>*>(data)[static_cast<unsigned long long>(at) / V];
  Pack<V> pack;
  EACH(i) pack[i] = widen(stored.values[i]);
  return pack;
}

template <typename T, int V>
__device__ void store(void* data, Index at, const Pack<V>& pack) {
  Stored<T, V> stored;
  EACH(i) narrow(pack[i], stored.values[i]);
  static_cast<Stored<T, V>*>(data)[static_cast<unsigned long long>(at) / V] = stored;
}

template <typename T, int V>
__device__ Pack<V> load(const Matrix& matrix, Index row, Index column) {
  return load<T, V>(matrix.data, row * matrix.stride + column);
}

template <typename T, int V>
__device__ void store(const Matrix& matrix, Index row, Index column, const Pack<V>& pack) {
  store<T, V>(matrix.data, row * matrix.stride + column, pack);
}

__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane() { return thread_in_block() % kLanes; }
__device__ inline int warp_in_block() { return thread_in_block() / kLanes; }
__device__ inline Index thread_in_grid() { return static_cast<Index>(blockIdx.x) * kThreads + thread_in_block(); }
__device__ inline Index warp_in_grid() { return static_cast<Index>(blockIdx.x) * kWarps + warp_in_block(); }

/// The value of the lane whose number differs by the bits of `mask`. The whole warp calls it.
template <typename T>
__device__ T shuffle(T value, int mask) {
#ifdef __HIP__
  return __shfl_xor(value, mask, kLanes);
#else
  return __shfl_xor_sync(0xFFFFFFFFU, value, mask);
#endif
}

/// Over each run of `lanes` threads, a power of two. All of them get it.
__device__ inline float warp_sum(float value, int lanes = kLanes) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) value += shuffle(value, mask);
  return value;
}

__device__ inline float warp_max(float value) {
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value = fmaxf(value, shuffle(value, mask));
  return value;
}

}  // namespace caravan::kernels::gpu
