#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace caravan::comm {

/// Where one rank's blocks of an all-to-all lie: one to send and one to receive for each member. Any may be empty.
struct Parts {
  /// Blocks end to end, in member order: `sent[i]` rows for member i, and `received[i]` rows from it.
  static Parts of_rows(const void* input, std::span<const std::int64_t> sent, void* output,
                       std::span<const std::int64_t> received, std::size_t row_bytes);
  static Parts of_equal_blocks(const void* input, void* output, int members, std::size_t block_bytes);

  std::vector<std::span<const std::byte>> out;
  std::vector<std::span<std::byte>> in;
  /// Every block of every member has the same size, and all members know it.
  bool equal = false;
  /// If the blocks lie end to end, a size that divides them all and is the same on every member. Otherwise 0.
  std::size_t row_bytes = 0;
  /// This rank cannot let its blocks be read or written, so only their sizes count. The exchange then delivers
  /// nothing, and every member learns that.
  bool withheld = false;
};

}  // namespace caravan::comm
