#pragma once

#include "runtime/kernels/gpu/permutation.cuh"

// The indices of a dispatch. A route is a row's claim on a slot, and is negative where there is none.
namespace caravan::kernels::gpu {

template <typename T, int V>
__device__ void run(const FindSlots& a) {
  const Index i = thread_in_grid();
  if (i >= a.size) return;
  const int expert = a.choices[i];
  const int* const copies = a.table + Index{expert < 0 ? 0 : expert} * a.table_width;
  const int slot = copies[1 + (i / a.top_k + a.member) % copies[0]];
  for (int slice = 0; slice < a.slices; ++slice)
    a.slots[i * a.slices + slice] = expert < 0 ? -1 : slot + slice * a.slots_each;
}

__device__ inline int member_of(const Hop& a, int slot) { return slot < 0 ? -1 : slot / a.slots_each; }
__device__ inline int holder_of(const Hop& a, int slot) { return slot < 0 ? -1 : a.holders[member_of(a, slot)]; }

/// Where route i sends a copy of its row: nowhere, if an earlier route of that row has sent one to the same place.
template <typename Target>
__device__ int target_of_copy(const Hop& a, Index i, Target target_of) {
  if (i >= a.size) return -1;
  const int target = target_of(a.slots[i]);
  for (Index earlier = i - i % a.width; a.deduplicate && earlier < i; ++earlier) {
    if (target_of(a.slots[earlier]) == target) return -1;
  }
  return target;
}

template <typename T, int V>
__device__ void run(const FindHolders& a) {
  const Index i = thread_in_grid();
  if (i < a.size) a.keys[i] = target_of_copy(a, i, [&](int slot) { return holder_of(a, slot); });
}

template <typename T, int V>
__device__ void run(const CountRoutes& a) {
  const auto count = [](int* counts, int key) {
    const Equals equals = count_equals(key);
    if (key >= 0 && equals.before == 0) atomicAdd(counts + key, equals.total);
  };
  const Index i = thread_in_grid();
  count(a.counts, target_of_copy(a, i, [&](int slot) { return holder_of(a, slot); }));
  count(a.counts + a.members, target_of_copy(a, i, [&](int slot) { return member_of(a, slot); }));
  count(a.counts + 2 * a.members, i < a.size ? a.slots[i] : -1);
}

template <typename T, int V>
__device__ void run(const RoutesOfCopies& a) {
  const Index i = thread_in_grid();
  if (i >= a.size) return;
  const int source = a.sources[a.deduplicate ? i / a.width : i];
  const int slot = a.slots[a.deduplicate ? source - source % a.width + i % a.width : source];
  const bool comes_along = holder_of(a, slot) == holder_of(a, a.slots[source]);
  a.out[i] = !comes_along ? -1 : a.last ? slot % a.slots_each : slot;
}

}  // namespace caravan::kernels::gpu
