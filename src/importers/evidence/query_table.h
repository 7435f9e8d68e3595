#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/line_reader.h"

namespace caravan::importers {

/// The cells of `nvidia-smi --query-gpu --format=csv`, a row at a time, as it or a spreadsheet has saved them.
class QueryTable {
 public:
  static constexpr std::size_t kMostColumns = 4096;
  /// Spellings of one field, the best first.
  using Fields = std::initializer_list<std::string_view>;

  static bool is_header(std::string_view line);
  QueryTable(std::string_view header, const LineReader& lines);

  /// Makes `line` the current row. False if it is empty or only a rule.
  bool take(std::string_view line);
  /// What pdsh or `srun -l` has put before the row, without its colon.
  const std::string& label() const { return label_; }
  const std::vector<std::string>& cells() const { return cells_; }

  /// Of the first field that has a value; empty if none has.
  std::string_view text(Fields fields) const;
  /// In nvidia-smi's own unit for it. Another unit is refused.
  std::optional<double> number(Fields fields, std::string_view unit = "") const;

 private:
  struct Column {
    std::size_t place = 0;
    std::string unit;
  };
  const Column* answering(Fields fields) const;

  const LineReader* lines_;
  bool labelled_;
  char separator_;
  std::map<std::string, Column> columns_;
  std::size_t width_ = 0;
  std::string label_;
  std::vector<std::string> cells_;
};

}  // namespace caravan::importers
