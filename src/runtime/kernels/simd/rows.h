#pragma once

#include <cstdint>

namespace caravan::kernels::simd {

/// gpt-oss's SwiGLU: the gate is at most `limit`, and its sigmoid `sharpness` times as steep. The up projection lies
/// within the limit either way, and gains 1.
struct Clamp {
  float limit;
  float sharpness;
};

/// The constants of one AdamW step, folded so that the kernel does the least for each value.
struct AdamStep {
  float gradient_scale;
  float beta1;
  float beta2;
  /// 1 - learning rate x weight decay
  float keep;
  /// The learning rate over the first moment's bias correction.
  float step_size;
  /// One over the root of the second moment's bias correction.
  float variance_scale;
  float epsilon;
};

/// Kernels over one row of `n` values, for the best instruction set that the CPU has.
struct Rows {
  using Size = std::int64_t;

  float (*dot)(const float* a, const float* b, Size n);
  void (*add)(float* sum, const float* x, Size n);
  void (*add_products)(float* sum, const float* a, const float* b, Size n);

  void (*rms_norm)(const float* x, const float* weight, float epsilon, float* y, Size n);
  /// Writes `residual` (which may be null) plus the gradient of x to `dx` (which may be `dy`), and adds to `dweight`.
  void (*rms_norm_backward)(const float* dy, const float* x, const float* weight, float epsilon, const float* residual,
                            float* dx, float* dweight, Size n);

  /// Turns each pair (x[i], x[n + i]) by its angle, backwards if `direction` is -1.
  void (*rotate)(float* x, const float* cos, const float* sin, float direction, Size n);

  /// out = scale x silu(gate) x up, where `gate_up` holds n of each. The clamp may be null.
  void (*swiglu)(const float* gate_up, float scale, const Clamp* clamp, float* out, Size n);
  /// Replaces `gate_up` by its gradient, and the gradient in `out` by the forward result. Returns the scale's gradient.
  float (*swiglu_backward)(float* gate_up, float scale, const Clamp* clamp, float* out, Size n);

  /// x = total x softmax(scale x), in place. Returns the log of the sum of exponentials.
  float (*softmax)(float* x, float scale, float total, Size n);
  /// Turns scores into probabilities, and the probabilities' gradient into the scores'. `mean` is the sum of
  /// probability x gradient.
  void (*softmax_backward)(float* scores, float* gradient, float scale, float log_sum, float mean, Size n);

  /// Also clears the gradient.
  void (*adamw)(float* value, float* gradient, float* mean, float* variance, const AdamStep& step, Size n);
};

const Rows& rows();

}  // namespace caravan::kernels::simd
