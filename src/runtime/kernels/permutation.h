#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

/// Where copies of some rows lie once they are sorted by a key. Its tensors are int32, on the rows' device.
struct Permutation {
  /// Negative where a row has no copy.
  at::Tensor places_RW;
  /// For each copy, the flat index of its place in `places_RW`.
  at::Tensor sources;
  /// Where each key's copies end.
  at::Tensor ends;

  /// How many copies there is room for. Those past the last end hold nothing, not even a source.
  std::int64_t size() const { return sources.numel(); }
  /// The same, for values of which each key has its own.
  Permutation by_route() const { return {places_RW.view({places_RW.numel(), 1}), sources, ends}; }
};

/// A row gets a copy for each of its keys that is not negative. The sort is stable. It does not wait for a GPU, so
/// there, unless the caller knows the number of `copies`, it leaves room for all.
Permutation sort_by_key(Path path, const at::Tensor& keys_RW, int key_count, std::optional<std::int64_t> copies = {});

at::Tensor permute(Path path, const at::Tensor& x_RD, const Permutation& permutation);
/// The transpose: each row is the sum of its copies, taken in fp32 and in a fixed order.
at::Tensor combine(Path path, const at::Tensor& copies, const Permutation& permutation);

/// sum[index[i]] += rows[i], in the order of i. The sum is in fp32.
void add_rows(Path path, const at::Tensor& sum, const at::Tensor& index, const at::Tensor& rows);

}  // namespace caravan::kernels
