#include "runtime/kernels/grouped.h"

#include <numeric>

#include "base/math.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/linear.h"
#include "runtime/kernels/torch_version.h"
#include "runtime/kernels/transfer.h"

#if CARAVAN_TORCH_MINOR >= 10
#include <ATen/ops/_grouped_mm.h>
#endif

namespace caravan::kernels {
namespace {

bool suits_one_kernel(const at::Tensor& matrices) {
  // Rows must be multiples of 16 bytes, and CUTLASS's kernel takes fewer than 1,024 groups.
  return !matrices.is_cpu() && matrices.scalar_type() == at::kBFloat16 && matrices.size(0) < 1024 &&
         matrices.size(1) % 8 == 0 && matrices.size(2) % 8 == 0 && gpu::launcher().has_grouped_gemm(matrices.device());
}

at::Tensor grouped_mm([[maybe_unused]] const at::Tensor& a, [[maybe_unused]] const at::Tensor& b,
                      [[maybe_unused]] const at::Tensor& ends) {
#if CARAVAN_TORCH_MINOR >= 10
  return at::_grouped_mm(a, b, ends);
#else
  TORCH_CHECK(false, "this PyTorch has no grouped GEMM");
#endif
}

}  // namespace

GroupedGemm::GroupedGemm(at::Tensor ends, const std::vector<std::int64_t>& counts, const at::Tensor& matrices)
    : ends_(std::move(ends)) {
  const bool no_rows = !counts.empty() && std::reduce(counts.begin(), counts.end()) == 0;
  if (suits_one_kernel(matrices) && !no_rows) return;
  offsets_.push_back(0);
  if (counts.empty()) std::ranges::copy(download<int>(ends_), std::back_inserter(offsets_));
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(offsets_));
}

at::Tensor GroupedGemm::part(const at::Tensor& rows, std::int64_t group) const {
  return rows.narrow(0, offsets_[group], count(group));
}

at::Tensor GroupedGemm::multiply(const at::Tensor& rows, const at::Tensor& matrices) const {
  if (in_one_kernel()) return grouped_mm(rows, matrices, ends_);
  at::Tensor products = rows.new_empty({rows.size(0), matrices.size(2)});
  for (std::int64_t group = 0; group < matrices.size(0); ++group) {
    if (count(group) > 0) matmul_into(Path::Fused, part(products, group), part(rows, group), matrices[group]);
  }
  return products;
}

void GroupedGemm::add_products(const at::Tensor& sums, const at::Tensor& a, const at::Tensor& b) const {
  if (!in_one_kernel()) {
    for (std::int64_t group = 0; group < sums.size(0); ++group) {
      if (count(group) > 0) add_matmul(Path::Fused, sums[group], part(a, group).t(), part(b, group));
    }
    return;
  }
  // The kernel's result can only be in bf16, and need not be written for a group without rows.
  const at::Tensor products = grouped_mm(a.t(), b, ends_).flatten(1);
  gpu::Launch launch(products);
  const gpu::AddGroups arguments{.products = launch.matrix(products, gpu::Access::Read),
                                 .sums = launch.matrix(sums.view(products.sizes()), gpu::Access::Update),
                                 .ends = launch.values<int>(ends_, gpu::Access::Read),
                                 .width = products.size(1)};
  launch(arguments, {gpu::a_thread_each(launch.packs(products.size(1))).x, products.size(0)});
}

void GroupedGemm::add_rows(const at::Tensor& sums, const at::Tensor& rows) const {
  if (rows.is_cpu()) {
    for (std::int64_t group = 0; group < sums.size(0); ++group)
      sums[group].add_(part(rows, group).sum(0, false, at::kFloat));
    return;
  }
  gpu::Launch launch(rows);
  const gpu::SumGroups arguments{.rows = launch.matrix(rows, gpu::Access::Read),
                                 .sums = launch.matrix(sums, gpu::Access::Update),
                                 .ends = launch.values<int>(ends_, gpu::Access::Read),
                                 .width = static_cast<int>(sums.size(1))};
  launch(arguments, {ceil_div<gpu::Index>(launch.packs(sums.size(1)), gpu::kLanes), sums.size(0)});
}

}  // namespace caravan::kernels
