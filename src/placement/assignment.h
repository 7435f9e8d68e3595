#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace caravan::placement {

/// The rows that each expert slot works on, with no padding. Slot s has the entries from `offsets[s]` up to
/// `offsets[s + 1]`.
struct Assignment {
  std::vector<std::int64_t> offsets{0};
  /// For each entry, the row of the input that it reads, and the row of the output that it adds to.
  std::vector<std::int64_t> rows;
  /// For each entry, the index of its route, and so of its routing weight.
  std::vector<std::int64_t> weights;

  int slots() const { return static_cast<int>(offsets.size()) - 1; }
  std::int64_t entries() const { return offsets.back(); }
  std::int64_t count(int slot) const { return offsets[slot + 1] - offsets[slot]; }
};

/// A choice that is not carried out.
inline constexpr int kDropped = -1;

/// A stable sort by slot. Each row in turn has `width` routes, each a slot or `kDropped`.
Assignment assign(std::span<const int> routes, std::int64_t width, int slots);

/// Drops an expert's lightest choices beyond `capacity`.
void drop_over_capacity(std::span<int> choices, std::span<const float> weights, int experts, std::int64_t capacity);

}  // namespace caravan::placement
