#pragma once

#include "runtime/kernels/gpu/prelude.cuh"

// Sorting rows by a key, and moving them. Sums gather their terms in a fixed order, so they repeat bit for bit.
namespace caravan::kernels::gpu {

/// Of the threads of a block that have the same key.
struct Equals {
  int before;
  int total;
};

/// The whole block calls it.
__device__ inline Equals count_equals(int key) {
  __shared__ int keys[kThreads];
  __syncthreads();  // an earlier call may still be reading
  keys[thread_in_block()] = key;
  __syncthreads();
  Equals equals{0, 0};
  if (key < 0) return equals;
  const int own = thread_in_block();
  for (int other = 0; other < kThreads; ++other) {
    const int same = keys[other] == key ? 1 : 0;
    equals.total += same;
    equals.before += other < own ? same : 0;
  }
  return equals;
}

template <typename T, int V>
__device__ void run(const SortCount& a) {
  int* const counts = a.counts + static_cast<Index>(blockIdx.x) * a.key_count;
  for (int key = thread_in_block(); key < a.key_count; key += kThreads) counts[key] = 0;
  const Index i = thread_in_grid();
  const int key = i < a.size ? a.keys[i] : -1;
  const Equals equals = count_equals(key);
  if (i < a.size) a.places[i] = key < 0 ? -1 : equals.before;
  if (key >= 0 && equals.before == 0) counts[key] = equals.total;
}

template <typename T, int V>
__device__ void run(const SortScan& a) {
  const Index key = warp_in_grid();
  if (key >= a.key_count) return;
  const int each = (a.tiles + kLanes - 1) / kLanes;
  const int first = lane() * each;
  const int end = first + each < a.tiles ? first + each : a.tiles;
  int total = 0;
  for (int tile = first; tile < end; ++tile) total += a.counts[Index{tile} * a.key_count + key];
  int before = 0;
  for (int mask = 1; mask < kLanes; mask *= 2) {
    const int other = shuffle(total, mask);
    if ((lane() & mask) != 0) before += other;
    total += other;
  }
  if (lane() == 0) a.totals[key] = total;
  for (int tile = first; tile < end; ++tile) {
    int& count = a.counts[Index{tile} * a.key_count + key];
    const int here = count;
    count = before;
    before += here;
  }
}

template <typename T, int V>
__device__ void run(const SortPlace& a) {
  const auto start_of = [&](Index key) {
    int start = 0;
    for (Index lower = 0; lower < key; ++lower) start += a.totals[lower];
    return start;
  };
  const Index i = thread_in_grid();
  for (Index key = i; key < a.key_count; key += static_cast<Index>(gridDim.x) * kThreads)
    a.ends[key] = start_of(key + 1);
  if (i >= a.size || a.keys[i] < 0) return;
  a.places[i] += start_of(a.keys[i]) + a.counts[static_cast<Index>(blockIdx.x) * a.key_count + a.keys[i]];
  a.sources[a.places[i]] = static_cast<int>(i);
}

template <typename T, int V>
__device__ void run(const Permute& a) {
  const Index row = warp_in_grid();
  if (row >= a.row_count) return;
  const int* const places = a.places + row * a.places_each;
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    const Pack<V> values = load<T, V>(a.rows, row, column);
    for (int j = 0; j < a.places_each; ++j) {
      if (places[j] >= 0) store<T, V>(a.copies, places[j], column, values);
    }
  }
}

template <typename T, int V>
__device__ void run(const Combine& a) {
  const Index row = warp_in_grid();
  if (row >= a.row_count) return;
  const int* const places = a.places + row * a.places_each;
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    Pack<V> sum{};
#pragma unroll 4
    for (int j = 0; j < a.places_each; ++j) {
      const Pack<V> copy = places[j] >= 0 ? load<T, V>(a.copies, places[j], column) : Pack<V>{};
      EACH(i) sum[i] += copy[i];
    }
    store<T, V>(a.rows, row, column, sum);
  }
}

template <typename T, int V>
__device__ void run(const AddSortedRows& a) {
  const Index first = warp_in_grid();
  const int column = (static_cast<int>(blockIdx.y) * kLanes + lane()) * V;
  if (first >= a.row_count || column >= a.width || (first > 0 && a.sorted[first - 1] == a.sorted[first])) return;
  const Index target = a.sorted[first];
  // A frequent token has a long run. With its end known, several rows can be on their way at once.
  Index end = first + 1;
  for (Index beyond = a.row_count; end < beyond;) {
    const Index middle = (end + beyond) / 2;
    a.sorted[middle] == target ? end = middle + 1 : beyond = middle;
  }
  Pack<V> sum = load<float, V>(a.sums, target, column);
#pragma unroll 8
  for (Index row = first; row < end; ++row) {
    const Pack<V> values = load<T, V>(a.rows, a.order[row], column);
    EACH(i) sum[i] += values[i];
  }
  store<float, V>(a.sums, target, column, sum);
}

template <typename T, int V>
__device__ void run(const AddGroups& a) {
  const Index group = blockIdx.y;
  const Index column = thread_in_grid() * V;
  if (column >= a.width || a.ends[group] == (group > 0 ? a.ends[group - 1] : 0)) return;
  const Pack<V> product = load<T, V>(a.products, group, column);
  Pack<V> sum = load<float, V>(a.sums, group, column);
  EACH(i) sum[i] += product[i];
  store<float, V>(a.sums, group, column, sum);
}

template <typename T, int V>
__device__ void run(const SumGroups& a) {
  __shared__ Pack<V> of_warps[kWarps][kLanes];
  const int group = static_cast<int>(blockIdx.y);
  const int column = (static_cast<int>(blockIdx.x) * kLanes + lane()) * V;
  Pack<V> sum{};
  for (int row = (group > 0 ? a.ends[group - 1] : 0) + warp_in_block(); column < a.width && row < a.ends[group];
       row += kWarps) {
    const Pack<V> values = load<T, V>(a.rows, row, column);
    EACH(i) sum[i] += values[i];
  }
  of_warps[warp_in_block()][lane()] = sum;
  __syncthreads();
  if (warp_in_block() > 0 || column >= a.width) return;
  sum = load<float, V>(a.sums, group, column);
  for (int warp = 0; warp < kWarps; ++warp) EACH(i) sum[i] += of_warps[warp][lane()][i];
  store<float, V>(a.sums, group, column, sum);
}

}  // namespace caravan::kernels::gpu
