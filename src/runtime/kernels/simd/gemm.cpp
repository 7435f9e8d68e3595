// The scheme is Goto's: a block of b is packed into panels that stay in L2, and a tile of c stays in registers while
// a few rows of a, read in place from L1, meet each panel in turn.
#include "runtime/kernels/simd/gemm.h"

#include <unistd.h>

#include <algorithm>

#include "base/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/simd/gemm.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace caravan::kernels::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Index = std::int64_t;
using Floats = hn::ScalableTag<float>;

constexpr Index kLanes = hn::MaxLanes(Floats());
constexpr int kTileRows = 6;
/// With 32 registers a tile takes 24; with 16, it takes 12.
constexpr int kTileVectors = HWY_ARCH_ARM_A64 || kLanes == 16 ? 4 : 2;
constexpr Index kPanelWidth = kTileVectors * kLanes;
constexpr Index kMaxDepth = 512;
/// Rows of a transposed `a` that are turned at a time.
constexpr Index kTurnedRows = 48;
/// Keeps turned rows from sharing cache sets.
constexpr Index kTurnedStride = kMaxDepth + 16;

/// How many values of b are packed at a time: half of L2.
Index block_values() {
  static const Index values = std::clamp<Index>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20) / 2 / 4;
  return values;
}

HWY_INLINE void transpose_4x4(const float* const* rows, Index column, float* out, Index stride) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) out[j * stride + i] = rows[i][column + j];
  }
#else
  const hn::Full128<float> four;
  const auto r0 = hn::LoadU(four, rows[0] + column);
  const auto r1 = hn::LoadU(four, rows[1] + column);
  const auto r2 = hn::LoadU(four, rows[2] + column);
  const auto r3 = hn::LoadU(four, rows[3] + column);
  const auto low_even = hn::InterleaveLower(four, r0, r2);
  const auto low_odd = hn::InterleaveLower(four, r1, r3);
  const auto high_even = hn::InterleaveUpper(four, r0, r2);
  const auto high_odd = hn::InterleaveUpper(four, r1, r3);
  hn::StoreU(hn::InterleaveLower(four, low_even, low_odd), four, out);
  hn::StoreU(hn::InterleaveUpper(four, low_even, low_odd), four, out + stride);
  hn::StoreU(hn::InterleaveLower(four, high_even, high_odd), four, out + 2 * stride);
  hn::StoreU(hn::InterleaveUpper(four, high_even, high_odd), four, out + 3 * stride);
#endif
}

/// out[j][i] = stored row i, column j. It works in squares of one cache line a side.
void transpose(Input in, Index rows, Index columns, float* out, Index stride) {
  constexpr Index kSide = 16;
  for (Index top = 0; top < rows; top += kSide) {
    const Index height = std::min(kSide, rows - top);
    const float* row[kSide];
    const float* next[kSide];
    for (Index i = 0; i < height; ++i) {
      row[i] = in.stored_row(top + i);
      next[i] = in.stored_row(std::min(top + kSide + i, rows - 1));
    }
    Index left = 0;
    for (; height == kSide && left + kSide <= columns; left += kSide) {
      for (Index i = 0; i < kSide; ++i) __builtin_prefetch(next[i] + left, 0, 2);
      for (Index i = 0; i < kSide; i += 4) {
        for (Index j = left; j < left + kSide; j += 4) transpose_4x4(row + i, j, out + j * stride + top + i, stride);
      }
    }
    for (; left < columns; ++left) {
      for (Index i = 0; i < height; ++i) out[left * stride + top + i] = row[i][left];
    }
  }
}

/// Lays `b` out as panels of `depth` x kPanelWidth, the last one padded with zeros.
void pack(Input b, Index depth, Index width, float* panels) {
  const Index whole = width / kPanelWidth * kPanelWidth;
  if (whole < width) std::fill_n(panels + whole * depth, depth * kPanelWidth, 0.0F);
  if (b.transposed) {
    for (Index j = 0; j < width; j += kPanelWidth) {
      transpose(b.from(0, j), std::min(kPanelWidth, width - j), depth, panels + j * depth, kPanelWidth);
    }
    return;
  }
  for (Index p = 0; p < depth; ++p) {
    const float* const row = b.stored_row(p);
    const float* const ahead = b.stored_row(std::min(p + 4, depth - 1));
    for (Index j = 0; j < whole; j += kPanelWidth) {
      float* const out = panels + j * depth + p * kPanelWidth;
      for (Index v = 0; v < kPanelWidth; v += kLanes) {
        __builtin_prefetch(ahead + j + v, 0, 2);
        hn::Store(hn::LoadU(Floats(), row + j + v), Floats(), out + v);
      }
    }
    std::copy(row + whole, row + width, panels + whole * depth + p * kPanelWidth);
  }
}

/// A few rows of a and of c. Past `count`, the rows of a repeat the last one and their results are dropped.
struct Strip {
  const float* a[kTileRows];
  float* c[kTileRows];
  Index count;
};

template <int Vectors>
HWY_NOINLINE void multiply_tile(const Strip& strip, const float* panel, Index depth, Index column, Index width,
                                Store store) {
  const Floats d;
  hn::Vec<Floats> sum[kTileRows][Vectors];
  const float* a[kTileRows];
  for (int i = 0; i < kTileRows; ++i) {
    a[i] = strip.a[i];
    for (int v = 0; v < Vectors; ++v) {
      sum[i][v] = hn::Zero(d);
      __builtin_prefetch(strip.c[i] + column + v * kLanes, 1, 2);
    }
  }
#pragma GCC unroll 2
  for (Index p = 0; p < depth; ++p, panel += kPanelWidth) {
    hn::Vec<Floats> b[Vectors];
    for (int v = 0; v < Vectors; ++v) b[v] = hn::Load(d, panel + v * kLanes);
    for (int i = 0; i < kTileRows; ++i) {
      const auto value = hn::Set(d, a[i][p]);
      for (int v = 0; v < Vectors; ++v) sum[i][v] = hn::MulAdd(value, b[v], sum[i][v]);
    }
  }

  const bool whole = width == Vectors * kLanes;
  HWY_ALIGN float spilled[kTileRows][Vectors * kLanes];
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
    const bool direct = whole && i < strip.count;
    float* const out = direct ? strip.c[i] + column : spilled[i];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      float* const at = out + v * kLanes;
      hn::StoreU(direct && store == Store::Add ? hn::Add(sum[i][v], hn::LoadU(d, at)) : sum[i][v], d, at);
    }
  }
  for (Index i = 0; !whole && i < strip.count; ++i) {
    float* const out = strip.c[i] + column;
    for (Index j = 0; j < width; ++j) out[j] = store == Store::Add ? out[j] + spilled[i][j] : spilled[i][j];
  }
}

/// `rows` rows of an untransposed a, times one packed block.
void multiply_block(Index rows, Index width, Index depth, Input a, const float* panels, Output c, Store store) {
  for (Index top = 0; top < rows; top += kTileRows) {
    Strip strip{.count = std::min<Index>(kTileRows, rows - top)};
    for (Index i = 0; i < kTileRows; ++i) {
      strip.a[i] = a.stored_row(std::min(top + i, rows - 1));
      strip.c[i] = c.stored_row(std::min(top + i, rows - 1));
    }
    for (Index j = 0; j < width; j += kPanelWidth) {
      const Index columns = std::min(kPanelWidth, width - j);
      auto tile = multiply_tile<kTileVectors>;
      if (columns <= 2 * kLanes) tile = multiply_tile<2>;
      if (columns <= kLanes) tile = multiply_tile<1>;
      tile(strip, panels + j * depth, depth, j, columns, store);
    }
  }
}

}  // namespace

void gemm_for_target(Index m, Index n, Index k, Input a, Input b, Output c, Store store) {
  if (k == 0 && store == Store::Overwrite) {
    for (Index i = 0; i < m; ++i) std::fill_n(c.stored_row(i), n, 0.0F);
  }
  if (m == 0 || n == 0 || k == 0) return;
  thread_local const auto panels = hwy::AllocateAligned<float>(block_values());
  thread_local const auto turned = hwy::AllocateAligned<float>(kTurnedRows * kTurnedStride);

  // A transposed a is turned again for each block of b, so it prefers blocks that are shallow and wide.
  const Index block_depth = ceil_div(k, ceil_div(k, a.transposed ? kMaxDepth / 2 : kMaxDepth));
  const Index block_width = block_values() / block_depth / kPanelWidth * kPanelWidth;
  for (Index j = 0; j < n; j += block_width) {
    const Index width = std::min(block_width, n - j);
    for (Index p = 0; p < k; p += block_depth) {
      const Index depth = std::min(block_depth, k - p);
      const Store mode = p == 0 ? store : Store::Add;
      pack(b.from(p, j), depth, width, panels.get());
      if (!a.transposed) {
        multiply_block(m, width, depth, a.from(0, p), panels.get(), c.from(0, j), mode);
        continue;
      }
      for (Index i = 0; i < m; i += kTurnedRows) {
        const Index rows = std::min(kTurnedRows, m - i);
        transpose(a.from(i, p), depth, rows, turned.get(), kTurnedStride);
        multiply_block(rows, width, depth, {turned.get(), kTurnedStride}, panels.get(), c.from(i, j), mode);
      }
    }
  }
}

}  // namespace caravan::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace caravan::kernels::simd {

HWY_EXPORT(gemm_for_target);

void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Input a, Input b, Output c, Store store) {
  HWY_DYNAMIC_DISPATCH(gemm_for_target)(m, n, k, a, b, c, store);
}

}  // namespace caravan::kernels::simd
#endif
