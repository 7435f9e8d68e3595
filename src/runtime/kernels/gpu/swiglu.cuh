#pragma once

#include "runtime/kernels/gpu/prelude.cuh"

namespace caravan::kernels::gpu {

struct Activated {
  float value;
  float slope;
};

/// The cases are in the order of `kernels::Activation`.
__device__ inline Activated activate(int activation, float x) {
  switch (activation) {
    case 0: {
      const float sigmoid = 1 / (1 + expf(-x));
      return {x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))};
    }
    case 1: {
      const float below = 0.5F * (1 + erff(x * 0.70710678F));
      return {x * below, below + x * 0.39894228F * expf(-0.5F * x * x)};
    }
    case 2: {
      const float bent = tanhf(0.79788456F * (x + 0.044715F * x * x * x));
      const float inner_slope = 0.79788456F * (1 + 3 * 0.044715F * x * x);
      return {0.5F * x * (1 + bent), 0.5F * (1 + bent + x * (1 - bent * bent) * inner_slope)};
    }
    case 3: return x <= 0 ? Activated{0, 0} : Activated{x, 1};
    default: return x <= 0 ? Activated{0, 0} : Activated{x * x, 2 * x};
  }
}

__device__ inline bool has_row(const Swiglu& a, Index row) { return row < (a.end != nullptr ? *a.end : a.rows); }
__device__ inline float weight_of(const Swiglu& a, Index row) {
  return a.weights != nullptr ? a.weights[a.sources[row]] : 1;
}

template <typename T, int V>
__device__ void run(const Swiglu& a) {
  const Index row = warp_in_grid();
  if (!has_row(a, row)) return;
  const float weight = weight_of(a, row);
  for (int column = lane() * V; column < a.width; column += kLanes * V) {
    const Pack<V> gate = load<T, V>(a.gate_up, row, column);
    Pack<V> up = load<T, V>(a.gate_up, row, a.width + column);
    EACH(i) up[i] *= activate(a.activation, gate[i]).value * weight;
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
    Pack<V> gate = load<T, V>(a.gate_up, row, column);
    Pack<V> up = load<T, V>(a.gate_up, row, a.width + column);
    Pack<V> activated = load<T, V>(a.activated, row, column);
    EACH(i) {
      const Activated opened = activate(a.activation, gate[i]);
      const float d = activated[i];
      dweight += d * opened.value * up[i];
      activated[i] = weight * opened.value * up[i];
      gate[i] = weight * d * opened.slope * up[i];
      up[i] = weight * d * opened.value;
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
