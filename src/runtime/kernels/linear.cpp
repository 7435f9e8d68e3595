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

void multiply_each(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b, simd::Store store) {
  const auto matrix = [](const at::Tensor& stack, std::int64_t i) {
    const bool by_rows = stack.stride(2) == 1;
    return simd::Input{stack.const_data_ptr<float>() + i * stack.stride(0), stack.stride(by_rows ? 1 : 2), nullptr,
                       !by_rows};
  };
  tuned::parallel(c.size(0), 1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t i = first; i < end; ++i) {
      tuned::gemm(c.size(1), c.size(2), a.size(2), matrix(a, i), matrix(b, i),
                  {tuned::values(c) + i * c.stride(0), c.stride(1)}, store);
    }
  });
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

at::Tensor batched_matmul(Path path, const at::Tensor& a, const at::Tensor& b) {
  if (needs_widening(a)) return widened(a).bmm(widened(b)).to(a.scalar_type());
  if (path != Path::Tuned) return a.bmm(b);
  at::Tensor product = a.new_empty({a.size(0), a.size(1), b.size(2)});
  multiply_each(product, a, b, simd::Store::Overwrite);
  return product;
}

void add_batched_matmul(Path path, const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  if (needs_widening(a) || sum.scalar_type() != a.scalar_type()) {
    sum.add_(widened(a).bmm(widened(b)));
  } else if (path != Path::Tuned) {
    sum.baddbmm_(a, b);
  } else {
    multiply_each(sum, a, b, simd::Store::Add);
  }
}

}  // namespace caravan::kernels
