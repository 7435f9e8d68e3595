#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/path.h"

namespace caravan::kernels {

/// a times b. Either may be a transposed view.
at::Tensor matmul(Path path, const at::Tensor& a, const at::Tensor& b);

/// sum += a times b, which is how gradients accumulate without a temporary.
void add_matmul(Path path, const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

/// sum[index[i]] += rows[i], in the order of i.
void add_rows(Path path, const at::Tensor& sum, const at::Tensor& index, const at::Tensor& rows);

}  // namespace caravan::kernels
