#include "base/report/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace caravan {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    left_.push_back(heading.starts_with('<'));
    if (left_.back()) heading.erase(0, 1);
  }
  headed_ = !std::ranges::all_of(headings, &std::string::empty);
  if (headed_) add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  cells.resize(left_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

void Table::add_column(std::string heading, const std::vector<std::string>& cells) {
  left_.push_back(heading.starts_with('<'));
  rows_.front().push_back(heading.erase(0, left_.back() ? 1 : 0));
  for (std::size_t i = 0; i < cells.size(); ++i) rows_.at(i + 1).push_back(printable(cells[i]));
}

std::string Table::render() const {
  std::vector<std::size_t> widths(left_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<bool> shown(left_.size(), rows_.size() < 2);
  for (std::size_t row = headed_ ? 1 : 0; row < rows_.size(); ++row) {
    for (std::size_t i = 0; i < rows_[row].size(); ++i) shown[i] = shown[i] || !rows_[row][i].empty();
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (!shown[i]) continue;
      line += left_[i] ? fmt::format("  {:<{}}", row[i], widths[i]) : fmt::format("  {:>{}}", row[i], widths[i]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string percent(double fraction, int decimals) { return fmt::format("{:.{}f}%", 100 * fraction, decimals); }

}  // namespace caravan
