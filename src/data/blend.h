#pragma once

#include <cstdint>
#include <vector>

namespace caravan::data {

/// Deals the positions of a run out to weighted sources, as evenly as Bresenham's line does. It needs no table and has
/// no state, and at every position each source is within a few samples of its share.
class Blend {
 public:
  /// Above zero, with any sum.
  explicit Blend(const std::vector<double>& weights);

  /// As a whole number, out of about 2^30.
  std::int64_t weight(std::size_t source) const { return sums_[source + 1] - sums_[source]; }

  struct Turn {
    std::size_t source;
    /// How many earlier positions are that source's.
    std::int64_t before;
  };
  Turn at(std::int64_t position) const;
  /// The same count for every source.
  std::vector<std::int64_t> counts_before(std::int64_t position) const;

 private:
  /// Of the first `count` positions of the sources from `first` to `end`, those that go to the first half of them.
  std::int64_t to_first_half(std::int64_t count, std::size_t first, std::size_t end) const;
  void add_counts(std::int64_t count, std::size_t first, std::size_t end, std::vector<std::int64_t>& counts) const;

  /// Of the weights before each source, and of all.
  std::vector<std::int64_t> sums_{0};
};

}  // namespace caravan::data
