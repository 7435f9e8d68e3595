#include "base/report/csv.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/overloaded.h"
#include "base/text.h"

namespace caravan {
namespace {

std::string text_cell(std::string_view text) {
  std::string written;
  const std::string_view start = trim(text).substr(0, 1);
  if (start.find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0) written += '\'';
  for (const char letter : escape_controls(text)) written.append(letter == '"' ? 2 : 1, letter);
  // Some spreadsheets also split at semicolons and tabs, which would start a new cell inside the text.
  return text.find_first_of("\",;\t\r\n") != std::string_view::npos ? fmt::format("\"{}\"", written) : written;
}

std::string written(const Column::Cell& cell) {
  return std::visit(
      Overloaded{[](Column::Absent /*none*/) { return std::string(); },
                 [](std::nullptr_t /*none*/) { return std::string(); },
                 [](bool on) { return std::string(on ? "true" : "false"); },
                 [](std::int64_t count) { return std::to_string(count); },
                 [](double number) { return std::isfinite(number) ? fmt::format("{:.10g}", number) : ""; },
                 [](const std::string& text) { return text_cell(text); },
                 [](const Json& json) { return text_cell(json.on_one_line()); }},
      cell);
}

}  // namespace

std::string csv_of(const Schema& schema, const std::vector<const void*>& rows) {
  std::vector<const Column*> columns;
  for (const Column& column : schema.columns) {
    const auto lacks_it = [&](const void* row) { return std::holds_alternative<Column::Absent>(column.cell(row)); };
    if ((column.media & kInCsv) != 0 && (rows.empty() || !std::ranges::all_of(rows, lacks_it)))
      columns.push_back(&column);
  }
  std::string text;
  const auto add_line = [&](const auto& cell_of) {
    for (const Column* const column : columns) text += (column == columns.front() ? "" : ",") + cell_of(*column);
    text += '\n';
  };
  add_line([](const Column& column) { return text_cell(column.key); });
  for (const void* const row : rows) add_line([&](const Column& column) { return written(column.cell(row)); });
  return text;
}

}  // namespace caravan
