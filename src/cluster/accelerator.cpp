#include "cluster/accelerator.h"

#include <algorithm>

namespace caravan::cluster {

Seconds Accelerator::gemm_time(const GemmShape& shape, Precision precision) const {
  const auto [m, n, k, count] = shape;
  const double multiply_adds = gemm.fill * k + count * (m * n * (k + gemm.depth) + gemm.edge * (m + n) * k);
  const double narrow = precision == Precision::Fp8 ? gemm.fp8 : precision == Precision::Nvfp4 ? gemm.nvfp4 : 1;
  const double efficiency = gemm.efficiency * gemm.sustained * narrow;
  const Seconds compute = launch + Flops(2 * multiply_adds) / (peak.at(precision) * efficiency);
  // With few rows, as in a thinly loaded expert, reading the weights takes longer than using them.
  const Bytes traffic = (m + n) * k * value_size(precision) + m * n * value_size(outside_gemms(precision));
  return std::max(compute, memory_time(count * traffic));
}

Seconds Accelerator::attention_time(Flops flops, double keys, double width, Precision precision, bool native) const {
  const double length = 2 * keys;
  const double efficiency =
      attention.efficiency * (native ? 1 : attention.portable) * length / (length + attention.half_length);
  const double narrowness = (1 + attention.softmax_width / width) / (1 + attention.softmax_width / 128);
  return launch + flops * narrowness / (peak.at(precision) * efficiency);
}

Seconds Accelerator::memory_time(Bytes traffic) const {
  return launch + traffic / (memory_bandwidth * memory_efficiency);
}

}  // namespace caravan::cluster
