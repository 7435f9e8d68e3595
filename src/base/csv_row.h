#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace caravan {

struct SplitRow {
  /// Unquoted and trimmed.
  std::vector<std::string> cells;
  /// The bytes of the text that it takes, with its line end.
  std::size_t length = 0;
  /// A quote is never closed, so the cells are those of the first line, cut at every separator.
  bool has_open_quote = false;
};

/// The first row of `text`, by RFC 4180 with any separator. A space stands for a run of them. Of more than
/// `most_cells`, one is kept to show it.
SplitRow split_row(std::string_view text, char separator, std::size_t most_cells);

}  // namespace caravan
