#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan {

struct CsvRow {
  /// Where it starts in the file, from 1.
  int line = 0;
  /// Unquoted and trimmed. The last is not empty.
  std::vector<std::string> cells;

  /// Empty beyond the last cell.
  std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : std::string_view();
  }
};

/// A table as programs and spreadsheets save it: in any encoding that `read_text` takes, with commas, semicolons, tabs,
/// bars or spaces between cells. Empty rows, empty columns at the left and lines that start with '#' are left out.
/// Which row is the header is for the caller to say, since titles may stand above it.
class CsvTable {
 public:
  static constexpr std::size_t kMaxCells = 4'000'000;

  static CsvTable read(const std::string& path);
  /// `name` is for messages.
  CsvTable(std::string_view text, std::string name);

  const std::string& name() const { return name_; }
  const std::vector<CsvRow>& rows() const { return rows_; }
  char separator() const { return separator_; }
  /// Nothing if no cell shows it.
  std::optional<char> decimal_mark() const { return decimal_mark_; }
  /// "loads.csv, line 7"
  std::string where(const CsvRow& row) const;

  /// Lets the caller take signs and units off numbers, and then decides on the decimal mark again.
  void rewrite(const std::function<void(CsvRow&)>& change);

  /// The cell as a finite number, with a decimal point or comma and perhaps grouped digits; `what` names it in an
  /// error. The file's other cells decide what 1.234 means. If none does it is refused, unless whole numbers are
  /// `expected`.
  enum class Expected { Any, Whole };
  double number(const CsvRow& row, std::size_t column, std::string_view what, Expected expected = Expected::Any) const;

 private:
  std::string name_;
  std::vector<CsvRow> rows_;
  char separator_ = ',';
  std::optional<char> decimal_mark_;
};

/// Whether the cell is a number with either decimal mark.
bool is_number(std::string_view cell);

/// A heading's letters and digits in lower case, without a unit in brackets: "Expert ID (0-63)" gives "expertid".
std::string heading_key(std::string_view cell);

}  // namespace caravan
