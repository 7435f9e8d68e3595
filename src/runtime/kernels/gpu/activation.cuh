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
    case 4: return x <= 0 ? Activated{0, 0} : Activated{x * x, 2 * x};
    default: {
      const float sigmoid = 1 / (1 + expf(-x));
      return {sigmoid, sigmoid * (1 - sigmoid)};
    }
  }
}

/// Where a thread's pack lies in THK views of one shape.
struct PackPlace {
  Index token;
  int head;
  int column;

  __device__ Index in(const Heads& view, Index later = 0) const {
    return (token + later) * view.token_stride + head * view.head_stride + column;
  }
};

/// Of the value with this number, counted over all tokens.
__device__ inline PackPlace place_of(const HeadShape& shape, Index value) {
  const Index head = value / shape.width;
  return {head / shape.heads, static_cast<int>(head % shape.heads), static_cast<int>(value % shape.width)};
}

template <typename T, int V>
__device__ void run(const Gate& a) {
  const PackPlace place = place_of(a.shape, thread_in_grid() * V);
  if (place.token >= a.shape.tokens) return;
  const Pack<V> x = load<T, V>(a.x.data, place.in(a.x));
  Pack<V> gate = load<T, V>(a.gate.data, place.in(a.gate));
  Pack<V> y = a.dgate.data != nullptr ? load<T, V>(a.y.data, place.in(a.y)) : x;
  EACH(i) {
    const Activated opened = activate(a.activation, gate[i]);
    gate[i] = y[i] * x[i] * opened.slope;
    y[i] *= opened.value;
  }
  store<T, V>(a.y.data, place.in(a.y), y);
  if (a.dgate.data != nullptr) store<T, V>(a.dgate.data, place.in(a.dgate), gate);
}

}  // namespace caravan::kernels::gpu
