#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace caravan {

/// A number with a dimension. Only operations that keep the dimensions right compile.
template <typename Tag>
class Quantity {
 public:
  constexpr Quantity() = default;
  constexpr explicit Quantity(double value) : value_(value) {}
  constexpr double value() const { return value_; }

  constexpr auto operator<=>(const Quantity&) const = default;
  constexpr Quantity& operator+=(Quantity other) { return *this = *this + other; }
  constexpr Quantity& operator-=(Quantity other) { return *this = *this - other; }
  friend constexpr Quantity operator+(Quantity a, Quantity b) { return Quantity(a.value_ + b.value_); }
  friend constexpr Quantity operator-(Quantity a, Quantity b) { return Quantity(a.value_ - b.value_); }
  friend constexpr Quantity operator*(Quantity a, double factor) { return Quantity(a.value_ * factor); }
  friend constexpr Quantity operator*(double factor, Quantity a) { return a * factor; }
  friend constexpr Quantity operator/(Quantity a, double divisor) { return Quantity(a.value_ / divisor); }
  friend constexpr double operator/(Quantity a, Quantity b) { return a.value_ / b.value_; }

 private:
  double value_ = 0;
};

using Seconds = Quantity<struct SecondsTag>;
using Bytes = Quantity<struct BytesTag>;
using Flops = Quantity<struct FlopsTag>;
using Bandwidth = Quantity<struct BandwidthTag>;
using FlopRate = Quantity<struct FlopRateTag>;

constexpr Seconds operator/(Bytes bytes, Bandwidth rate) { return Seconds(bytes.value() / rate.value()); }
constexpr Seconds operator/(Flops flops, FlopRate rate) { return Seconds(flops.value() / rate.value()); }
constexpr Bandwidth operator/(Bytes bytes, Seconds time) { return Bandwidth(bytes.value() / time.value()); }
constexpr FlopRate operator/(Flops flops, Seconds time) { return FlopRate(flops.value() / time.value()); }

inline constexpr Bytes kMiB{1024.0 * 1024};
inline constexpr Bytes kGiB = 1024 * kMiB;

// Each parser takes a non-negative number and a unit; a bare number is in the base unit. `what` names the flag or
// field for the error message.
std::int64_t parse_count(std::string_view text, std::string_view what);  // 4096, 15T, 1e9
/// Of a sequence, in tokens: 128k is 131,072.
std::int64_t parse_length(std::string_view text, std::string_view what);
Bytes parse_bytes(std::string_view text, std::string_view what);          // 80GiB, 64GB
Bandwidth parse_bandwidth(std::string_view text, std::string_view what);  // 400Gb/s, 25GB/s
FlopRate parse_flop_rate(std::string_view text, std::string_view what);   // 989TFLOP/s
Seconds parse_seconds(std::string_view text, std::string_view what);      // 5us, 30s, 5min, 12h, 3d

// Three significant digits, in a unit that the parsers read back.
std::string to_string(Bytes bytes);
std::string to_string(Seconds time);
std::string to_string(Bandwidth rate);
std::string to_string(FlopRate rate);
std::string to_string(Flops flops);
/// 671B, 37.6B, 12.4k
std::string short_count(double count);
/// 671,026,404,352
std::string with_commas(std::int64_t count);

}  // namespace caravan
