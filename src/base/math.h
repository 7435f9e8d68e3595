#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace caravan {

template <typename Int>
constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Int>
constexpr Int round_up(Int value, Int multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// In increasing order.
inline std::vector<int> divisors(int value) {
  std::vector<int> low;
  std::vector<int> high;
  for (int d = 1; d <= value / d; ++d) {
    if (value % d != 0) continue;
    low.push_back(d);
    if (d != value / d) high.push_back(value / d);
  }
  low.insert(low.end(), high.rbegin(), high.rend());
  return low;
}

/// Derives one seed from another with SplitMix64's mixing function. The result is the same on every platform.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t x = seed * 0xd1342543de82ef95ULL + (value + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31U);
}

constexpr std::uint64_t mix(std::uint64_t seed, std::string_view text) {
  for (const char c : text) seed = mix(seed, static_cast<unsigned char>(c));
  return seed;
}

}  // namespace caravan
