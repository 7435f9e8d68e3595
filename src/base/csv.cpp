#include "base/csv.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"

namespace caravan {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// Also removes the no-break spaces that come with text pasted from a page.
std::string_view trim_cell(std::string_view cell) {
  constexpr std::string_view kNoBreak = "\u00a0";
  for (cell = trim(cell); cell.starts_with(kNoBreak);) cell = trim(cell.substr(kNoBreak.size()));
  while (cell.ends_with(kNoBreak)) cell = trim(cell.substr(0, cell.size() - kNoBreak.size()));
  return cell;
}

/// Cuts text into rows by RFC 4180, with any separator. A space stands for a run of them.
class Splitter {
 public:
  Splitter(std::string_view text, char separator) : text_(text), separator_(separator) {}

  /// The next row that is not empty. It is cut short once the text has given more cells than the limit.
  std::optional<CsvRow> next() {
    while (at_ < text_.size() && !is_over_limit()) {
      CsvRow row{.line = line_, .cells = {}};
      stray_quote_ = false;
      if (is_comment()) {
        at_ = text_.find('\n', at_);
      } else {
        do {
          row.cells.push_back(cell());
        } while (!is_over_limit() && take(separator_));
      }
      if (take('\n')) ++line_;
      width_ = row.cells.size();
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) return row;
    }
    return std::nullopt;
  }

  bool is_over_limit() const { return cells_ > CsvTable::kMaxCells; }
  /// Of the last row, with the empty cells at its end.
  std::size_t width() const { return width_; }
  /// Whether the last row has a quote in the middle of a cell, as it does where quoted text was cut apart.
  bool has_stray_quote() const { return stray_quote_; }
  /// The line of a quote that is never closed.
  std::optional<int> open_quote() const { return open_quote_; }

 private:
  /// A lone '#' heads a column of row numbers.
  bool is_comment() const {
    return text_[at_] == '#' && (separator_ == ' ' || !text_.substr(at_ + 1).starts_with(separator_));
  }

  bool take(char c) {
    if (at_ >= text_.size() || text_[at_] != c) return false;
    ++at_;
    return true;
  }

  std::string quoted() {
    std::string content;
    open_quote_ = line_;
    while (at_ < text_.size()) {
      const char c = text_[at_++];
      if (c == '"' && !take('"')) {
        open_quote_.reset();
        break;
      }
      if (c == '\n') ++line_;
      content += c;
    }
    return content;
  }

  std::string cell() {
    ++cells_;
    while (take(' ')) continue;
    std::string content = take('"') ? quoted() : "";
    while (at_ < text_.size() && text_[at_] != separator_ && text_[at_] != '\n') {
      stray_quote_ = stray_quote_ || text_[at_] == '"';
      content += text_[at_++];
    }
    return std::string(trim_cell(content));
  }

  std::string_view text_;
  char separator_;
  std::size_t at_ = 0;
  std::size_t cells_ = 0;
  std::size_t width_ = 0;
  bool stray_quote_ = false;
  int line_ = 1;
  std::optional<int> open_quote_;
};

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
  Splitter splitter(text.substr(0, kSampleBytes), separator);
  std::map<std::size_t, int> by_width;
  Cut cut;
  for (int i = 0; i < kSampleRows; ++i) {
    const auto row = splitter.next();
    if (!row || row->cells.size() < 2) continue;
    ++cut.rows;
    if (splitter.has_stray_quote() || ++by_width[splitter.width()] <= cut.regular_rows) continue;
    ++cut.regular_rows;
    cut.width = splitter.width();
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
  Splitter splitter(text.substr(declared ? 5 : 0), separator_);
  while (auto row = splitter.next()) {
    if (separator_ != '|' || !is_rule(*row)) rows_.push_back(std::move(*row));
  }
  if (splitter.is_over_limit()) {
    throw InputError("{} has more than {} cells, the limit for a table", name_, with_commas(kMaxCells));
  }
  if (const auto line = splitter.open_quote()) throw InputError("{}, line {}: a quote is never closed", name_, *line);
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
