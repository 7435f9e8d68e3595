#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace caravan::kernels {

/// GEMMs over consecutive groups of rows, each group with a matrix of its own.
///
/// ATen has one kernel for that in bf16 on some GPUs, which reads the groups' ends on the device. Elsewhere each group
/// gets a GEMM, and the host has to know their sizes: it waits for them once, unless the caller has them already.
class GroupedGemm {
 public:
  /// `counts` may be empty. `matrices` is one of the stacks; all have the same two widths, or twice one of them.
  GroupedGemm(at::Tensor ends, const std::vector<std::int64_t>& counts, const at::Tensor& matrices);

  /// Each group of rows times its matrix. The matrices may be a transposed view.
  at::Tensor multiply(const at::Tensor& rows, const at::Tensor& matrices) const;
  /// sums[g] += the transpose of a's group g, times b's. The sums are in fp32.
  void add_products(const at::Tensor& sums, const at::Tensor& a, const at::Tensor& b) const;
  /// sums[g] += the rows of group g.
  void add_rows(const at::Tensor& sums, const at::Tensor& rows) const;

 private:
  bool in_one_kernel() const { return offsets_.empty(); }
  std::int64_t count(std::int64_t group) const { return offsets_[group + 1] - offsets_[group]; }
  at::Tensor part(const at::Tensor& rows, std::int64_t group) const;

  at::Tensor ends_;
  std::vector<std::int64_t> offsets_;
};

}  // namespace caravan::kernels
