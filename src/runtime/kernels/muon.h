#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// Brings the singular values of each matrix of a stack near 1, by five Newton-Schulz steps in the stack's type. The
/// coefficients are those of Keller Jordan's Muon, and of torch.optim.Muon.
at::Tensor orthogonalize(Path path, const at::Tensor& matrices);

}  // namespace caravan::kernels
