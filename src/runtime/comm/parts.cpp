#include "runtime/comm/parts.h"

namespace caravan::comm {
namespace {

template <typename Byte>
std::vector<std::span<Byte>> cut(Byte* next, std::span<const std::int64_t> rows, std::size_t row_bytes) {
  std::vector<std::span<Byte>> blocks;
  blocks.reserve(rows.size());
  for (const std::int64_t count : rows) next += blocks.emplace_back(next, count * row_bytes).size();
  return blocks;
}

}  // namespace

Parts Parts::of_rows(const void* input, std::span<const std::int64_t> sent, void* output,
                     std::span<const std::int64_t> received, std::size_t row_bytes) {
  return {.out = cut(static_cast<const std::byte*>(input), sent, row_bytes),
          .in = cut(static_cast<std::byte*>(output), received, row_bytes),
          .row_bytes = row_bytes};
}

Parts Parts::of_equal_blocks(const void* input, void* output, int members, std::size_t block_bytes) {
  const std::vector<std::int64_t> ones(members, 1);
  Parts parts = of_rows(input, ones, output, ones, block_bytes);
  parts.equal = true;
  return parts;
}

}  // namespace caravan::comm
