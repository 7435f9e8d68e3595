#include "base/csv_row.h"

#include <csv.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "base/text.h"

namespace caravan {
namespace {

/// Also removes the no-break spaces that come with text pasted from a page.
std::string_view trim_cell(std::string_view cell) {
  constexpr std::string_view kNoBreak = "\u00a0";
  for (cell = trim(cell); cell.starts_with(kNoBreak);) cell = trim(cell.substr(kNoBreak.size()));
  while (cell.ends_with(kNoBreak)) cell = trim(cell.substr(0, cell.size() - kNoBreak.size()));
  return cell;
}

struct Reading {
  char separator;
  std::size_t most_cells;
  SplitRow row;
  bool ended = false;
};

/// `text` is null for an empty cell without quotes.
void take_cell(void* text, std::size_t size, void* state) {
  auto& reading = *static_cast<Reading*>(state);
  if (reading.row.cells.size() > reading.most_cells || (text == nullptr && reading.separator == ' ')) return;
  reading.row.cells.emplace_back(trim_cell({static_cast<const char*>(text), size}));
}

void end_row(int /*ending*/, void* state) { static_cast<Reading*>(state)->ended = true; }

/// Nothing if a quote stays open.
std::optional<SplitRow> parse(std::string_view text, Reading reading, unsigned char quote) {
  constexpr unsigned char kOptions = CSV_REPALL_NL | CSV_EMPTY_IS_NULL;
  csv_parser parser{};
  csv_init(&parser, kOptions);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, reading.separator);
  csv_set_quote(&parser, quote);
  csv_set_term_func(&parser, [](unsigned char c) { return c == '\n' ? 1 : 0; });
  const auto feed = [&](std::string_view part) {
    return csv_parse(&parser, part.data(), part.size(), take_cell, end_row, &reading) == part.size();
  };
  for (std::size_t& at = reading.row.length; !reading.ended;) {
    const std::size_t end = std::min(text.find('\n', at), text.size());
    if (!feed(text.substr(at, end - at)) || !feed("\n") || (end == text.size() && !reading.ended)) return std::nullopt;
    at = std::min(end + 1, text.size());
    // Only a well-formed cell may go on in the next line, or a stray quote would swallow the rows up to the next one.
    csv_set_opts(&parser, kOptions | CSV_STRICT);
  }
  return std::move(reading.row);
}

}  // namespace

SplitRow split_row(std::string_view text, char separator, std::size_t most_cells) {
  const Reading reading{.separator = separator, .most_cells = most_cells, .row = {}};
  if (auto row = parse(text, reading, '"')) return std::move(*row);
  // No UTF-8 text holds this byte. The quotes of `"H100" SXM` pair up, and are part of the cell.
  SplitRow row = parse(text, reading, 0xff).value_or(SplitRow{.length = text.size()});
  row.has_open_quote = std::ranges::count(text.substr(0, row.length), '"') % 2 == 1;
  return row;
}

}  // namespace caravan
