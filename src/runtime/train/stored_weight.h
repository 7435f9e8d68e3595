#pragma once

#include <array>

#include "runtime/train/safetensors.h"

namespace caravan::train {

/// The rows and columns that share a scale.
using BlockShape = std::array<std::int64_t, 2>;

/// One of a stored model's tensors, which may be quantised with a scale for each block of it.
class StoredWeight {
 public:
  explicit StoredWeight(const StoredTensor& values) : values_(&values), shape_(values.shape) {}

  /// Values in FP8, as DeepSeek-V3 has them. `block` is the config's.
  static StoredWeight in_fp8(const std::string& name, const StoredTensor& values, const StoredTensor& scales,
                             BlockShape block);
  /// Two values to a byte, and a power of two for every 32, as gpt-oss has them.
  static StoredWeight in_mxfp4(const std::string& name, const StoredTensor& blocks, const StoredTensor& scales);

  const StoredTensor& stored() const { return *values_; }
  /// Of the values that it stands for.
  const nn::Shape& shape() const { return shape_; }
  bool is_quantised() const { return scales_ != nullptr; }
  bool is_readable() const { return is_quantised() || values_->is_float(); }

  /// `count` values from element `offset` on, in a floating type.
  at::Tensor read(std::int64_t offset, std::int64_t count) const;
  /// Other values of this shape, quantised in the same way with new scales: the two tensors that stand for them.
  NamedTensors quantise(const std::string& name, const at::Tensor& values) const;

 private:
  bool is_packed() const { return values_->scalar_type() == at::kByte; }
  std::int64_t blocks_along(std::size_t dimension) const;

  const StoredTensor* values_;
  const StoredTensor* scales_ = nullptr;
  nn::Shape shape_;
  BlockShape block_{};
};

/// What is added to a tensor's name for its scales in FP8, and what takes the place of its ending in MXFP4.
inline constexpr std::string_view kFp8Scales = "_scale_inv";
inline constexpr std::string_view kMxfp4Blocks = "_blocks";
inline constexpr std::string_view kMxfp4Scales = "_scales";

}  // namespace caravan::train
