#include "data/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace caravan::data {

Blend::Blend(const std::vector<double>& weights) {
  const double total = std::reduce(weights.begin(), weights.end());
  for (const double weight : weights)
    sums_.push_back(sums_.back() + std::max<std::int64_t>(std::llround(weight / total * 0x1p30), 1));
}

std::int64_t Blend::to_first_half(std::int64_t count, std::size_t first, std::size_t end) const {
  const std::int64_t part = sums_[std::midpoint(first, end)] - sums_[first];
  const std::int64_t whole = sums_[end] - sums_[first];
  return count / whole * part + (count % whole * part + whole / 2) / whole;
}

Blend::Turn Blend::at(std::int64_t position) const {
  std::size_t first = 0;
  for (std::size_t end = sums_.size() - 1; end - first > 1;) {
    const std::int64_t before = to_first_half(position, first, end);
    const bool is_in_first_half = to_first_half(position + 1, first, end) > before;
    position = is_in_first_half ? before : position - before;
    (is_in_first_half ? end : first) = std::midpoint(first, end);
  }
  return {first, position};
}

void Blend::add_counts(std::int64_t count, std::size_t first, std::size_t end,
                       std::vector<std::int64_t>& counts) const {
  if (end - first == 1) return counts.push_back(count);
  const std::int64_t part = to_first_half(count, first, end);
  add_counts(part, first, std::midpoint(first, end), counts);
  add_counts(count - part, std::midpoint(first, end), end, counts);
}

std::vector<std::int64_t> Blend::counts_before(std::int64_t position) const {
  std::vector<std::int64_t> counts;
  add_counts(position, 0, sums_.size() - 1, counts);
  return counts;
}

}  // namespace caravan::data
