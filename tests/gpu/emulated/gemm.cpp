// cuBLAS's and CUTLASS's GEMMs: products and sums in fp32, one rounding, and the demands that ATen makes on CUDA.
#include <torch/library.h>

#include "gpu/emulated/settings.h"
#include "gpu/emulated/work.h"
#include "runtime/kernels/torch_version.h"

namespace caravan::emulated {
namespace {

at::Tensor product(const at::Tensor& a, const at::Tensor& b) { return a.to(at::kFloat).mm(b.to(at::kFloat)); }

at::Tensor& gemm(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, at::Tensor& out) {
  require(a.scalar_type() == b.scalar_type() && a.size(1) == b.size(0), "a GEMM's operands do not match");
  require(out.size(0) == a.size(0) && out.size(1) == b.size(1), "a GEMM's result has another shape");
  require(a.scalar_type() != at::kBFloat16 || sm() >= 80, "this GPU has no bf16");
  Work work(out.device(), "gemm", sum.defined() ? "addmm" : "mm");
  const at::Tensor left = work.alias(a, Access::Read);
  const at::Tensor right = work.alias(b, Access::Read);
  const at::Tensor addend = sum.defined() ? work.alias(sum, Access::Read) : sum;
  at::Tensor result = work.alias(out, Access::Write);
  if (!dry() && a.scalar_type() == at::kDouble) {
    result.copy_(sum.defined() ? addend.addmm(left, right) : left.mm(right));
  } else if (!dry()) {
    result.copy_(sum.defined() ? product(left, right).add_(addend) : product(left, right));
  }
  work.end();
  return out;
}

at::Tensor& mm(const at::Tensor& a, const at::Tensor& b, at::Tensor& out) {
  require(out.scalar_type() == a.scalar_type(), "mm's result has another type");
  return gemm({}, a, b, out);
}

at::Tensor mm_to(const at::Tensor& a, const at::Tensor& b, at::ScalarType type) {
  at::Tensor out = a.new_empty({a.size(0), b.size(1)}, type);
  return gemm({}, a, b, out);
}

at::Tensor& addmm_to(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, at::ScalarType type,
                     const at::Scalar& beta, const at::Scalar& alpha, at::Tensor& out) {
  const bool may_be_wider = CARAVAN_TORCH_MINOR >= CARAVAN_ADDMM_TO_FP32_SINCE && sum.scalar_type() == type;
  require(out.scalar_type() == type && (may_be_wider || sum.scalar_type() == a.scalar_type()), "addmm's types differ");
  require(beta.toDouble() == 1 && alpha.toDouble() == 1, "addmm's factors are not emulated");
  return gemm(sum, a, b, out);
}

at::Tensor& addmm(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, const at::Scalar& beta,
                  const at::Scalar& alpha, at::Tensor& out) {
  return addmm_to(sum, a, b, a.scalar_type(), beta, alpha, out);
}

void require_tma_layout(const at::Tensor& matrix) {
  const std::int64_t rows = matrix.stride(-2);
  const std::int64_t columns = matrix.stride(-1);
  require(matrix.scalar_type() == at::kBFloat16 && std::min(rows, columns) == 1 && std::max(rows, columns) % 8 == 0 &&
              reinterpret_cast<std::uintptr_t>(matrix.const_data_ptr()) % 16 == 0,
          "a grouped GEMM needs bf16 rows of whole 16 bytes");
}

/// It leaves unwritten the rows past the last group, and the result of a group without rows.
at::Tensor grouped_mm(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& ends,
                      const std::optional<at::Tensor>& bias, std::optional<at::ScalarType> type) {
  require(sm() / 10 == 9 || sm() / 10 == 10, "on this GPU a grouped GEMM would wait for the host");
  require(ends && ends->scalar_type() == at::kInt && ends->numel() < 1024 && !bias && !type && a.dim() == 2,
          "this grouped GEMM does not exist");
  require_tma_layout(a);
  require_tma_layout(b);
  const bool along_depth = b.dim() == 2;
  require(along_depth ? a.stride(0) == 1 && b.stride(1) == 1 : a.stride(1) == 1 && b.size(0) == ends->numel(),
          "a grouped GEMM takes groups of any size only along a strided dimension");
  Work work(a.device(), "gemm", "grouped_mm", /*launches=*/2);  // the first makes each group's addresses
  const at::Tensor left = work.alias(a, Access::Read);
  const at::Tensor right = work.alias(b, Access::Read);
  const at::Tensor bounds = work.alias(*ends, Access::Read);
  const auto [out, result] = along_depth ? work.result({ends->numel(), a.size(0), b.size(1)}, at::kBFloat16)
                                         : work.result({a.size(0), b.size(2)}, at::kBFloat16);
  for (std::int64_t group = 0, first = 0; !dry() && group < bounds.numel(); ++group) {
    const std::int64_t count = bounds.const_data_ptr<int>()[group] - first;
    if (along_depth && count != 0) {
      result[group].copy_(product(left.narrow(1, first, count), right.narrow(0, first, count)));
    } else if (count != 0) {
      result.narrow(0, first, count).copy_(product(left.narrow(0, first, count), right[group]));
    }
    first += count;
  }
  work.end();
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("mm.out", mm);
  library.impl("mm.dtype", mm_to);
  library.impl("addmm.out", addmm);
  library.impl("addmm.dtype_out", addmm_to);
  library.impl("_grouped_mm", grouped_mm);
}

}  // namespace caravan::emulated
