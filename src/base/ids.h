#pragma once

#include <compare>
#include <cstddef>

namespace caravan {

/// An index into one index space. Two spaces never convert into each other.
template <typename Tag>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(int value) : value_(value) {}
  constexpr int value() const { return value_; }
  constexpr std::size_t index() const { return static_cast<std::size_t>(value_); }
  constexpr auto operator<=>(const Id&) const = default;

 private:
  int value_ = 0;
};

/// A rank of the whole job, as opposed to a position inside one group.
using Rank = Id<struct RankTag>;
/// An expert as the model numbers it, wherever it is placed.
using ExpertId = Id<struct ExpertTag>;

}  // namespace caravan
