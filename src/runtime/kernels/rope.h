#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "runtime/kernels/attention.h"
#include "runtime/kernels/norm.h"

namespace caravan::kernels {

/// Rotary positions. Row t is at position t modulo the tables' length.
struct Rope {
  Path path;
  /// In fp32, with a row for each position and a column for each pair. Only so many pairs turn, at a head's start.
  at::Tensor cos;
  at::Tensor sin;
  /// A pair is two neighbours, rather than one value from each half.
  bool interleaved = false;

  /// In place. `direction` -1 undoes the turn, which is also the backward pass.
  void rotate(const at::Tensor& x_THK, float direction) const;
};

/// What lies between the projection and attention: a norm of each head of queries and keys, if they have one, and RoPE.
struct QkNormRope {
  Rope rope;
  /// For queries and for keys, with one epsilon and one offset.
  std::optional<std::array<RmsNorm, 2>> norms;

  /// Without norms it works in place.
  Qkv forward(const Qkv& raw) const;
  /// From attention's gradients `d`, which it may overwrite, to those of `raw`.
  void backward(const Qkv& d, const Qkv& raw, const Qkv& draw) const;
};

}  // namespace caravan::kernels
