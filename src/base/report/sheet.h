#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "base/report/table.h"

namespace caravan {

/// Comma-separated values. Text that a spreadsheet would run as a formula gets an apostrophe in front, and
/// control characters are escaped.
class Sheet {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a row is written as a list of plain values
  struct Cell {
    Cell() = default;
    Cell(std::string_view text);
    Cell(const std::string& text) : Cell(std::string_view(text)) {}
    Cell(const char* text) : Cell(std::string_view(text)) {}
    Cell(bool flag) : written(flag ? "true" : "false") {}
    /// Empty unless it is finite.
    Cell(double number);
    template <std::integral Whole>
    Cell(Whole number) : written(std::to_string(number)) {}
    template <typename Tag>
    Cell(Quantity<Tag> quantity) : Cell(quantity.value()) {}
    template <typename Value>
    Cell(const std::optional<Value>& value) : Cell(value ? Cell(*value) : Cell()) {}

    std::string written;
  };
  // NOLINTEND(google-explicit-constructor)

  explicit Sheet(const std::vector<Cell>& headings) { add(headings); }
  void add(const std::vector<Cell>& cells);
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace caravan
