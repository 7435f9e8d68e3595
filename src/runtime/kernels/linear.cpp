#include "runtime/kernels/linear.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "runtime/kernels/torch_version.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

simd::Input operand(const at::Tensor& matrix) {
  return matrix.stride(1) == 1 ? tuned::input(matrix) : tuned::input(matrix.t()).t();
}

void multiply(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b, simd::Store store) {
  TORCH_CHECK(a.size(1) == b.size(0) && c.size(0) == a.size(0) && c.size(1) == b.size(1), "matmul: shapes differ");
  tuned::gemm(c.size(0), c.size(1), a.size(1), operand(a), operand(b), tuned::output(c), store);
}

/// Few CPUs multiply bf16, and ATen's stand-in is slow. Products in fp32 of the same values give what a GPU's do.
bool needs_widening(const at::Tensor& matrix) { return matrix.is_cpu() && matrix.scalar_type() == at::kBFloat16; }

at::Tensor widened(const at::Tensor& matrix) { return matrix.to(at::kFloat); }

}  // namespace

at::Tensor matmul(Path path, const at::Tensor& a, const at::Tensor& b) {
  if (needs_widening(a)) return widened(a).mm(widened(b)).to(a.scalar_type());
  if (path != Path::Tuned) return a.mm(b);
  at::Tensor product = a.new_empty({a.size(0), b.size(1)});
  multiply(product, a, b, simd::Store::Overwrite);
  return product;
}

void matmul_into(Path path, const at::Tensor& product, const at::Tensor& a, const at::Tensor& b) {
  at::Tensor out = product;
  a.is_cpu() ? out.copy_(matmul(path, a, b)) : at::mm_out(out, a, b);
}

at::Tensor matmul_to_fp32(Path path, const at::Tensor& a, const at::Tensor& b) {
#if CARAVAN_TORCH_MINOR >= 10
  if (!a.is_cpu() && a.scalar_type() != at::kFloat) return at::mm(a, b, at::kFloat);
#endif
  return matmul(path, widened(a), widened(b));
}

void add_matmul(Path path, const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
#if CARAVAN_TORCH_MINOR >= CARAVAN_ADDMM_TO_FP32_SINCE
  if (at::Tensor out = sum; !a.is_cpu() && sum.scalar_type() != a.scalar_type()) {
    at::addmm_out(out, sum, a, b, at::kFloat);
    return;
  }
#endif
  if (needs_widening(a) || sum.scalar_type() != a.scalar_type()) {
    sum.add_(matmul_to_fp32(path, a, b));
  } else if (path != Path::Tuned) {
    sum.addmm_(a, b);
  } else {
    multiply(sum, a, b, simd::Store::Add);
  }
}

}  // namespace caravan::kernels
