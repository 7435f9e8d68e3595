#pragma once

#include "runtime/kernels/gpu/activation.cuh"

namespace caravan::kernels::gpu {

__device__ inline bool has_row(const Swiglu& a, Index row) { return row < (a.end != nullptr ? *a.end : a.rows); }
__device__ inline float weight_of(const Swiglu& a, Index row) {
  return a.weights != nullptr ? a.weights[a.sources[row]] : 1;
}

template <typename T, int V>
__device__ Pack<V> load_with_bias(const Swiglu& a, Index row, int column) {
  Pack<V> values = load<T, V>(a.gate_up, row, column);
  if (a.bias.data == nullptr) return values;
  const Pack<V> bias = load<T, V>(a.bias, a.slots[a.sources[row]], column);
  EACH(i) values[i] += bias[i];
  return values;
}

// The two factors. A value that is not a number stays one.
__device__ inline Activated gate_factor(const Swiglu& a, float gate) {
  if (a.limit == 0) return activate(a.activation, gate);
  const Activated opened = activate(a.activation, a.sharpness * (gate > a.limit ? a.limit : gate));
  return {opened.value / a.sharpness, gate > a.limit ? 0 : opened.slope};
}
__device__ inline Activated up_factor(const Swiglu& a, float up) {
  if (a.limit == 0) return {up, 1};
  return up > a.limit ? Activated{1 + a.limit, 0} : up < -a.limit ? Activated{1 - a.limit, 0} : Activated{1 + up, 1};
}

template <typename T, int V>
__device__ void run(const Swiglu& a) {
  const Index row = warp_in_grid();
  if (!has_row(a, row)) return;
  const float weight = weight_of(a, row);
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    const Pack<V> gate = load_with_bias<T, V>(a, row, column);
    Pack<V> up = load_with_bias<T, V>(a, row, a.width + column);
    EACH(i) up[i] = up_factor(a, up[i]).value * (gate_factor(a, gate[i]).value * weight);
    store<T, V>(a.activated, row, column, up);
  }
}

template <typename T, int V>
__device__ void run(const SwigluBackward& a) {
  const Index row = warp_in_grid();
  if (!has_row(a, row)) return;
  const float weight = weight_of(a, row);
  float dweight = 0;
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    Pack<V> gate = load_with_bias<T, V>(a, row, column);
    Pack<V> up = load_with_bias<T, V>(a, row, a.width + column);
    Pack<V> activated = load<T, V>(a.activated, row, column);
    EACH(i) {
      const Activated opened = gate_factor(a, gate[i]);
      const Activated passed = up_factor(a, up[i]);
      const float d = activated[i];
      dweight += d * opened.value * passed.value;
      activated[i] = weight * opened.value * passed.value;
      gate[i] = weight * d * opened.slope * passed.value;
      up[i] = weight * d * opened.value * passed.slope;
    }
    store<T, V>(a.gate_up, row, column, gate);
    store<T, V>(a.gate_up, row, a.width + column, up);
    store<T, V>(a.activated, row, column, activated);
  }
  if (a.dweights == nullptr) return;
  dweight = warp_sum(dweight);
  if (lane() == 0) a.dweights[a.sources[row]] = dweight;
}

}  // namespace caravan::kernels::gpu
