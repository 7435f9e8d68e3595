#include "base/csv.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/csv_row.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"

namespace caravan {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// A lone '#' heads a column of row numbers.
bool is_comment(std::string_view line, char separator) {
  return line.starts_with('#') && (separator == ' ' || !line.substr(1).starts_with(separator));
}

/// Takes the next row off `text`. A comment has no cells.
SplitRow take_row(std::string_view& text, char separator) {
  SplitRow row = is_comment(text, separator) ? SplitRow{.length = std::min(text.find('\n'), text.size() - 1) + 1}
                                             : split_row(text, separator, CsvTable::kMaxCells);
  text.remove_prefix(row.length);
  return row;
}

void drop_empty_cells_at_right(std::vector<std::string>& cells) {
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
}

/// How a separator cuts the first rows of a text.
struct Cut {
  /// In two or more.
  int rows = 0;
  /// The most rows that have one and the same number of cells, and no quote in the middle of one.
  int regular_rows = 0;
  std::size_t width = 0;
};

Cut cut_by(std::string_view text, char separator) {
  constexpr int kSampleRows = 200;
  constexpr std::size_t kSampleBytes = std::size_t{1} << 20U;
  std::map<std::size_t, int> by_width;
  Cut cut;
  text = text.substr(0, kSampleBytes);
  for (int seen = 0; seen < kSampleRows && !text.empty();) {
    std::vector<std::string> cells = take_row(text, separator).cells;
    const std::size_t width = cells.size();
    drop_empty_cells_at_right(cells);
    if (!cells.empty()) ++seen;
    if (cells.size() < 2) continue;
    ++cut.rows;
    const bool cuts_quotes =
        std::ranges::any_of(cells, [](const std::string& cell) { return cell.find('"') != std::string::npos; });
    if (cuts_quotes || ++by_width[width] <= cut.regular_rows) continue;
    ++cut.regular_rows;
    cut.width = width;
  }
  return cut;
}

/// The one that cuts the most rows. A comma may be a decimal mark and a space part of a cell, so they must win clearly.
/// But notes hold semicolons and bars too, and those leave the headings whole and make no regular table.
char detect_separator(std::string_view text) {
  char best = ',';
  Cut most;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const Cut cut = cut_by(text, separator);
    const bool more_regular =
        separator != ' ' && cut.width > 2 && cut.regular_rows > most.regular_rows && cut.regular_rows >= most.rows;
    if (cut.rows > 2 * most.rows || more_regular) {
      best = separator;
      most = cut;
    }
  }
  return best;
}

/// The length of the mark between groups of digits that `text` starts with, or 0.
std::size_t group_mark(std::string_view text, char decimal_mark) {
  for (const std::string_view mark : {decimal_mark == '.' ? "," : ".", " ", "'", "_", "\u00a0", "\u202f", "\u2019"}) {
    if (text.starts_with(mark)) return mark.size();
  }
  return 0;
}

std::optional<double> parse_number(std::string_view text, char decimal_mark) {
  std::string plain;
  if (text.starts_with('-')) plain += '-';
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  const auto take_digits = [&] {
    const std::size_t count = std::min(text.find_first_not_of(kDigits), text.size());
    plain += text.substr(0, count);
    text.remove_prefix(count);
    return count;
  };
  const bool leading_zero = text.starts_with('0');
  const std::size_t leading = take_digits();
  while (const std::size_t mark = group_mark(text, decimal_mark)) {
    text.remove_prefix(mark);
    if (leading_zero || leading == 0 || leading > 3 || take_digits() != 3) return std::nullopt;
  }
  if (text.starts_with(decimal_mark)) {
    plain += '.';
    text.remove_prefix(1);
  } else if (leading == 0 || text.starts_with('.')) {
    return std::nullopt;
  }
  plain += text;
  double value = 0;
  const char* end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  return error == std::errc() && stop == end && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

/// By the cells that are a number with only one of the marks.
std::optional<char> detect_decimal_mark(const std::vector<CsvRow>& rows, char separator) {
  int lead_of_points = 0;
  for (const CsvRow& row : rows) {
    for (const std::string& cell : row.cells) {
      if (cell.find_first_of(".,") == std::string::npos) continue;
      lead_of_points += (parse_number(cell, '.') ? 1 : 0) - (parse_number(cell, ',') ? 1 : 0);
    }
  }
  if (lead_of_points < 0) return ',';
  return lead_of_points > 0 || separator == ',' ? std::optional('.') : std::nullopt;
}

/// The line under the headings of a Markdown table.
bool is_rule(const CsvRow& row) {
  return std::ranges::all_of(row.cells,
                             [](const std::string& cell) { return cell.find_first_not_of("-:") == std::string::npos; });
}

void drop_empty_columns_at_left(std::vector<CsvRow>& rows) {
  auto margin = static_cast<std::ptrdiff_t>(CsvTable::kMaxCells);
  for (const CsvRow& row : rows) {
    margin = std::min(margin, std::ranges::find_if_not(row.cells, &std::string::empty) - row.cells.begin());
  }
  for (CsvRow& row : rows) row.cells.erase(row.cells.begin(), row.cells.begin() + margin);
}

}  // namespace

CsvTable CsvTable::read(const std::string& path) { return {read_text(path), path}; }

CsvTable::CsvTable(std::string_view text, std::string name) : name_(std::move(name)) {
  if (text.starts_with("PK\x03\x04") || text.find('\0') != std::string_view::npos) {
    throw InputError("{} is not a text file; save the table as CSV", name_);
  }
  // Excel's own way to name the separator.
  const bool declared = text.starts_with("sep=") && text.find('\n') == 5;
  separator_ = declared ? text[4] : detect_separator(text);
  text.remove_prefix(declared ? 5 : 0);
  std::size_t cells = 0;
  for (int line = 1; !text.empty();) {
    const std::string_view start = text;
    SplitRow split = take_row(text, separator_);
    if ((cells += std::max<std::size_t>(split.cells.size(), 1)) > kMaxCells)
      throw InputError("{} has more than {} cells, the limit for a table", name_, with_commas(kMaxCells));
    if (split.has_open_quote) throw InputError("{}, line {}: a quote is never closed", name_, line);
    CsvRow row{.line = line, .cells = std::move(split.cells)};
    drop_empty_cells_at_right(row.cells);
    if (!row.cells.empty() && (separator_ != '|' || !is_rule(row))) rows_.push_back(std::move(row));
    line += static_cast<int>(std::ranges::count(start.substr(0, split.length), '\n'));
  }
  drop_empty_columns_at_left(rows_);
  decimal_mark_ = detect_decimal_mark(rows_, separator_);
}

void CsvTable::rewrite(const std::function<void(CsvRow&)>& change) {
  for (CsvRow& row : rows_) change(row);
  decimal_mark_ = detect_decimal_mark(rows_, separator_);
}

std::string CsvTable::where(const CsvRow& row) const { return fmt::format("{}, line {}", name_, row.line); }

double CsvTable::number(const CsvRow& row, std::size_t column, std::string_view what, Expected expected) const {
  const std::string_view cell = row[column];
  if (cell.empty()) throw InputError("{}: {} is missing", where(row), what);
  const auto with_point = decimal_mark_ == ',' ? std::nullopt : parse_number(cell, '.');
  const auto with_comma = decimal_mark_ == '.' ? std::nullopt : parse_number(cell, ',');
  if (with_point && with_comma && with_point != with_comma) {
    const auto [fraction, whole] =
        std::minmax(*with_point, *with_comma, [](double a, double b) { return std::abs(a) < std::abs(b); });
    if (expected == Expected::Whole) return whole;
    throw InputError("{}: {} is {}, which may mean {} or {}; write it without grouped digits, or with a fourth decimal",
                     where(row), what, quote(cell), whole, fraction);
  }
  if (with_point || with_comma) return with_point ? *with_point : *with_comma;
  throw InputError("{}: {} is {}, but must be a number{}", where(row), what, quote(cell),
                   is_number(cell) ? " with the same decimal mark as the others" : "");
}

bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

std::string heading_key(std::string_view cell) {
  std::string key = to_lower(cell.substr(0, cell.find_first_of("([")));
  std::erase_if(key, [](unsigned char c) { return std::isalnum(c) == 0; });
  return key;
}

}  // namespace caravan
