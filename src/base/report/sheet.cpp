#include "base/report/sheet.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"

namespace caravan {

Sheet::Cell::Cell(std::string_view text) {
  const std::string_view start = trim(text).substr(0, 1);
  if (start.find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0) written += '\'';
  for (const char letter : escape_controls(text)) written.append(letter == '"' ? 2 : 1, letter);
  // Some spreadsheets also split at semicolons and tabs, which would start a new cell inside the text.
  if (text.find_first_of("\",;\t\r\n") != std::string_view::npos) written = fmt::format("\"{}\"", written);
}

Sheet::Cell::Cell(double number) : written(std::isfinite(number) ? fmt::format("{:.10g}", number) : "") {}

void Sheet::add(const std::vector<Cell>& cells) {
  for (const Cell& cell : cells) text_ += (&cell == &cells.front() ? "" : ",") + cell.written;
  text_ += '\n';
}

}  // namespace caravan
