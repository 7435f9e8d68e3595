#include "runtime/kernels/simd/rows.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/simd/rows.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace caravan::kernels::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using hn::LoadU;
using hn::MulAdd;
using hn::Set;
using hn::StoreU;
using Size = Rows::Size;
using Wide = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;

constexpr Size kLanes = hn::MaxLanes(Wide());

/// Calls `body(d, i)` for whole vectors, and then for the single values that remain.
template <typename Body>
HWY_INLINE void for_each(Size n, Body body) {
  Size i = 0;
  for (; i + kLanes <= n; i += kLanes) body(Wide(), i);
  for (; i < n; ++i) body(Single(), i);
}

/// The same, and sums what `body` returns.
template <typename Body>
HWY_INLINE float sum_each(Size n, Body body) {
  auto partial = hn::Zero(Wide());
  Size i = 0;
  for (; i + kLanes <= n; i += kLanes) partial = partial + body(Wide(), i);
  float sum = hn::GetLane(hn::SumOfLanes(Wide(), partial));
  for (; i < n; ++i) sum += hn::GetLane(body(Single(), i));
  return sum;
}

template <typename D, typename V>
HWY_INLINE V sigmoid(D d, V x) {
  return Set(d, 1) / (Set(d, 1) + hn::Exp(d, hn::Min(hn::Neg(x), Set(d, 80))));
}

float dot(const float* a, const float* b, Size n) {
  return sum_each(n, [=](auto d, Size i) HWY_ATTR { return LoadU(d, a + i) * LoadU(d, b + i); });
}

void add(float* sum, const float* x, Size n) {
  for_each(n, [=](auto d, Size i) HWY_ATTR { StoreU(LoadU(d, sum + i) + LoadU(d, x + i), d, sum + i); });
}

void add_products(float* sum, const float* a, const float* b, Size n) {
  for_each(n, [=](auto d, Size i)
                  HWY_ATTR { StoreU(MulAdd(LoadU(d, a + i), LoadU(d, b + i), LoadU(d, sum + i)), d, sum + i); });
}

float inverse_rms(const float* x, float epsilon, Size n) {
  return 1 / std::sqrt(dot(x, x, n) / static_cast<float>(n) + epsilon);
}

void rms_norm(const float* x, const float* weight, float epsilon, float* y, Size n) {
  const float scale = inverse_rms(x, epsilon, n);
  for_each(n,
           [=](auto d, Size i) HWY_ATTR { StoreU(LoadU(d, x + i) * Set(d, scale) * LoadU(d, weight + i), d, y + i); });
}

void rms_norm_backward(const float* dy, const float* x, const float* weight, float epsilon, const float* residual,
                       float* dx, float* dweight, Size n) {
  const float scale = inverse_rms(x, epsilon, n);
  const float along =
      sum_each(n, [=](auto d, Size i) HWY_ATTR { return LoadU(d, dy + i) * LoadU(d, weight + i) * LoadU(d, x + i); });
  const float mean = along * scale / static_cast<float>(n);
  for_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto unit = LoadU(d, x + i) * Set(d, scale);
    const auto gradient = LoadU(d, dy + i);
    StoreU(MulAdd(gradient, unit, LoadU(d, dweight + i)), d, dweight + i);
    const auto own = (gradient * LoadU(d, weight + i) - unit * Set(d, mean)) * Set(d, scale);
    StoreU(residual != nullptr ? own + LoadU(d, residual + i) : own, d, dx + i);
  });
}

void rotate(float* x, const float* cos, const float* sin, float direction, Size n) {
  for_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto first = LoadU(d, x + i);
    const auto second = LoadU(d, x + n + i);
    const auto c = LoadU(d, cos + i);
    const auto s = LoadU(d, sin + i) * Set(d, direction);
    StoreU(first * c - second * s, d, x + i);
    StoreU(second * c + first * s, d, x + n + i);
  });
}

/// Unlike Min and Max, it keeps a value that is not a number.
template <typename D, typename V>
HWY_INLINE V within(D d, V x, float least, float most) {
  return hn::IfThenElse(x > Set(d, most), Set(d, most), hn::IfThenElse(x < Set(d, least), Set(d, least), x));
}

void clamped_swiglu(const float* gate_up, float scale, Clamp clamp, float* out, Size n) {
  for_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto gate = within(d, LoadU(d, gate_up + i), -INFINITY, clamp.limit);
    const auto up = within(d, LoadU(d, gate_up + n + i), -clamp.limit, clamp.limit) + Set(d, 1);
    StoreU(gate * sigmoid(d, gate * Set(d, clamp.sharpness)) * up * Set(d, scale), d, out + i);
  });
}

float clamped_swiglu_backward(float* gate_up, float scale, Clamp clamp, float* out, Size n) {
  return sum_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto raw_gate = LoadU(d, gate_up + i);
    const auto raw_up = LoadU(d, gate_up + n + i);
    const auto gate = within(d, raw_gate, -INFINITY, clamp.limit);
    const auto up = within(d, raw_up, -clamp.limit, clamp.limit) + Set(d, 1);
    const auto gradient = LoadU(d, out + i);
    const auto open = sigmoid(d, gate * Set(d, clamp.sharpness));
    const auto silu = gate * open;
    const auto scaled = gradient * Set(d, scale);
    const auto slope = MulAdd(silu * Set(d, clamp.sharpness), Set(d, 1) - open, open);
    StoreU(hn::IfThenZeroElse(raw_gate > Set(d, clamp.limit), scaled * up * slope), d, gate_up + i);
    StoreU(hn::IfThenZeroElse(hn::Abs(raw_up) > Set(d, clamp.limit), scaled * silu), d, gate_up + n + i);
    StoreU(silu * up * Set(d, scale), d, out + i);
    return gradient * silu * up;
  });
}

void swiglu(const float* gate_up, float scale, const Clamp* clamp, float* out, Size n) {
  if (clamp != nullptr) return clamped_swiglu(gate_up, scale, *clamp, out, n);
  for_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto gate = LoadU(d, gate_up + i);
    StoreU(gate * sigmoid(d, gate) * LoadU(d, gate_up + n + i) * Set(d, scale), d, out + i);
  });
}

float swiglu_backward(float* gate_up, float scale, const Clamp* clamp, float* out, Size n) {
  if (clamp != nullptr) return clamped_swiglu_backward(gate_up, scale, *clamp, out, n);
  return sum_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto gate = LoadU(d, gate_up + i);
    const auto up = LoadU(d, gate_up + n + i);
    const auto gradient = LoadU(d, out + i);
    const auto open = sigmoid(d, gate);
    const auto silu = gate * open;
    const auto scaled = gradient * Set(d, scale);
    StoreU(scaled * up * MulAdd(silu, Set(d, 1) - open, open), d, gate_up + i);
    StoreU(scaled * silu, d, gate_up + n + i);
    StoreU(silu * up * Set(d, scale), d, out + i);
    return gradient * silu * up;
  });
}

float softmax(float* x, float scale, float total, Size n) {
  auto partial = Set(Wide(), x[0]);
  Size at = 0;
  for (; at + kLanes <= n; at += kLanes) partial = hn::Max(partial, LoadU(Wide(), x + at));
  float largest = hn::GetLane(hn::MaxOfLanes(Wide(), partial));
  for (; at < n; ++at) largest = std::max(largest, x[at]);

  const float sum = sum_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto power = hn::Exp(d, (LoadU(d, x + i) - Set(d, largest)) * Set(d, scale));
    StoreU(power, d, x + i);
    return power;
  });
  const float factor = total / sum;
  for_each(n, [=](auto d, Size i) HWY_ATTR { StoreU(LoadU(d, x + i) * Set(d, factor), d, x + i); });
  return largest * scale + std::log(sum);
}

void softmax_backward(float* scores, float* gradient, float scale, float log_sum, float mean, Size n) {
  for_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto probability = hn::Exp(d, MulAdd(LoadU(d, scores + i), Set(d, scale), Set(d, -log_sum)));
    StoreU(probability, d, scores + i);
    StoreU(probability * (LoadU(d, gradient + i) - Set(d, mean)) * Set(d, scale), d, gradient + i);
  });
}

void adamw(float* value, float* gradient, float* mean, float* variance, const AdamStep& step, Size n) {
  for_each(n, [=](auto d, Size i) HWY_ATTR {
    const auto g = LoadU(d, gradient + i) * Set(d, step.gradient_scale);
    const auto m = MulAdd(LoadU(d, mean + i), Set(d, step.beta1), g * Set(d, 1 - step.beta1));
    const auto v = MulAdd(LoadU(d, variance + i), Set(d, step.beta2), g * g * Set(d, 1 - step.beta2));
    const auto spread = MulAdd(hn::Sqrt(v), Set(d, step.variance_scale), Set(d, step.epsilon));
    StoreU(LoadU(d, value + i) * Set(d, step.keep) - Set(d, step.step_size) * m / spread, d, value + i);
    StoreU(m, d, mean + i);
    StoreU(v, d, variance + i);
    StoreU(hn::Zero(d), d, gradient + i);
  });
}

}  // namespace

const Rows* rows_for_target() {
  static constexpr Rows kRows{dot,    add,    add_products,    rms_norm, rms_norm_backward,
                              rotate, swiglu, swiglu_backward, softmax,  softmax_backward,
                              adamw};
  return &kRows;
}

}  // namespace caravan::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace caravan::kernels::simd {

HWY_EXPORT(rows_for_target);

const Rows& rows() { return *HWY_DYNAMIC_DISPATCH(rows_for_target)(); }

}  // namespace caravan::kernels::simd
#endif
