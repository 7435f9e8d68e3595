#include "cluster/accelerator.h"

#include <algorithm>

namespace caravan::cluster {

Seconds Accelerator::gemm_time(const GemmShape& shape, Precision precision) const {
  const auto [m, n, k, count] = shape;
  const double products = gemm.fill * k + count * (m * n * (k + gemm.depth) + gemm.edge * (m + n) * k);
  const Seconds compute = launch + Flops(2 * products) / (peak.at(precision) * gemm.efficiency);
  // With few rows, as in a thinly loaded expert, reading the weights takes longer than using them.
  return std::max(compute, stream_time(count * (m * k + k * n + m * n) * value_size(precision)));
}

Seconds Accelerator::attention_time(Flops flops, double keys, Precision precision) const {
  const double length = 2 * keys;
  const double efficiency = attention_efficiency * length / (length + attention_half_length);
  return launch + flops / (peak.at(precision) * efficiency);
}

Seconds Accelerator::stream_time(Bytes traffic) const {
  return launch + traffic / (memory_bandwidth * memory_efficiency);
}

}  // namespace caravan::cluster
