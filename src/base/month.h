#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace caravan {

/// When software or a chip came out.
class Month {
 public:
  static constexpr std::string_view kTypeName = "Month";
  static constexpr int kFirstYear = 2019;

  /// Before any other.
  constexpr Month() = default;
  constexpr Month(int year, int month) : count_(12 * year + month - 1) {}

  /// YYYY-MM, from `kFirstYear` on. Spreadsheets add a day, which is dropped.
  static Month parse(std::string_view text, std::string_view what);
  std::string text() const;

  /// Negative if `earlier` is later.
  double years_since(Month earlier) const { return (count_ - earlier.count_) / 12.0; }
  auto operator<=>(const Month&) const = default;

 private:
  int count_ = 0;
};

}  // namespace caravan
