#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/line_reader.h"

namespace caravan::own {

inline constexpr std::string_view kSacctAdvice =
    "use sacct --allusers --duplicates --truncate --parsable2 --starttime DATE "
    "--format JobID,State,Start,Elapsed,AllocTRES";

/// Where the fields stand in the output of sacct: between delimiters, in columns, or as a spreadsheet saved it.
class SacctTable {
 public:
  static constexpr std::size_t kNone = std::string_view::npos;
  using Cells = std::vector<std::string_view>;

  /// Reads up to the first row of jobs.
  explicit SacctTable(LineReader& lines);

  /// kNone if there is no such column.
  std::size_t place(std::initializer_list<std::string_view> spellings) const;
  /// The same, for one that must be there.
  std::size_t find(std::initializer_list<std::string_view> spellings) const;

  bool holds_no_job(std::string_view line) const;
  /// None if the row does not match the heading. The cells are valid until the next call.
  std::optional<Cells> row(std::string_view line) const;

 private:
  Cells cut(std::string_view line) const;

  std::string file_;
  std::string heading_;
  std::string delimiter_;
  /// Without a delimiter, the dashes under the heading give the widths.
  std::string rule_;
  std::vector<std::string> names_;
  mutable std::vector<std::string> sheet_cells_;
};

}  // namespace caravan::own
