#pragma once

#include <cstdint>

namespace caravan::kernels::simd {

/// A matrix that is stored row by row, perhaps as scattered rows, and perhaps read as its transpose.
template <typename Float>
struct View {
  Float* data = nullptr;
  std::int64_t stride = 0;
  /// If set, stored row i lies at row `index[i]` of the data.
  const std::int64_t* index = nullptr;
  bool transposed = false;

  Float* stored_row(std::int64_t i) const { return data + (index != nullptr ? index[i] : i) * stride; }
  View t() const { return {data, stride, index, !transposed}; }

  /// The part from `row` and `column` on, as the view reads them.
  View from(std::int64_t row, std::int64_t column) const {
    const std::int64_t down = transposed ? column : row;
    const std::int64_t across = transposed ? row : column;
    if (index != nullptr) return {data + across, stride, index + down, transposed};
    return {data + down * stride + across, stride, nullptr, transposed};
  }
};

using Input = View<const float>;
using Output = View<float>;

enum class Store { Overwrite, Add };

/// c (m x n) = or += a (m x k) times b (k x n), on the calling thread. Scattered rows are gathered while they are
/// packed, and added where they lie, so they cost no copy. `c` cannot be transposed, nor name a row twice.
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Input a, Input b, Output c, Store store);

}  // namespace caravan::kernels::simd
