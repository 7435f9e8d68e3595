#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// a times b. Either may be a transposed view.
at::Tensor matmul(Path path, const at::Tensor& a, const at::Tensor& b);
/// The same, in place of what `product` holds.
void matmul_into(Path path, const at::Tensor& product, const at::Tensor& a, const at::Tensor& b);
/// The same, but never rounded to the operands' type.
at::Tensor matmul_to_fp32(Path path, const at::Tensor& a, const at::Tensor& b);

/// sum += a times b, which is how gradients accumulate without a temporary. A sum in fp32 gets the unrounded product.
void add_matmul(Path path, const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

// The same for each matrix of two stacks.
at::Tensor batched_matmul(Path path, const at::Tensor& a, const at::Tensor& b);
void add_batched_matmul(Path path, const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

}  // namespace caravan::kernels
