#include "cost/own/sacct_table.h"

#include <algorithm>
#include <cctype>

#include "base/csv.h"
#include "base/csv_row.h"
#include "base/error.h"
#include "base/text.h"

namespace caravan::own {
namespace {

constexpr std::size_t kNone = SacctTable::kNone;
constexpr int kMaxLinesAbove = 1000;
constexpr std::size_t kMaxColumns = 1000;
constexpr std::size_t kMaxDelimiter = 16;

/// The command that made the file, or a title, may name JobID too.
bool is_heading(std::string_view line) {
  const std::string text = to_lower(line);
  const auto has = [&](std::string_view word) { return text.find(word) != kNone; };
  return has("jobid") && !has("sacct") && (has("state") || has("start") || has("elapsed") || has("alloc"));
}

/// What stands between JobID and the name beside it. It is empty for spaces.
std::string delimiter_in(std::string_view heading) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  const std::string text = to_lower(heading);
  const auto name = text.begin() + static_cast<std::ptrdiff_t>(text.find("jobid"));
  auto from = std::find_if_not(name, text.end(), is_letter);
  auto to = std::find_if(from, text.end(), is_letter);
  if (to == text.end()) {
    to = name;
    from = std::find_if(std::make_reverse_iterator(name), text.rend(), is_letter).base();
  }
  std::string gap(from, to);
  std::erase(gap, '"');
  if (trim(gap).empty()) return gap.find('\t') != kNone ? "\t" : "";
  return std::string(trim(gap).substr(0, kMaxDelimiter));
}

std::string_view unquoted(std::string_view cell) {
  const bool quoted = cell.size() >= 2 && cell.starts_with('"') && cell.ends_with('"');
  return quoted ? trim(cell.substr(1, cell.size() - 2)) : cell;
}

}  // namespace

SacctTable::SacctTable(LineReader& lines) : file_(lines.name()) {
  auto line = lines.next();
  for (int above = 0; line && !is_heading(*line) && above < kMaxLinesAbove; ++above) line = lines.next();
  if (!line || !is_heading(*line))
    throw InputError("{} has no heading with JobID and State in its first {} lines; {}", file_, kMaxLinesAbove,
                     kSacctAdvice);
  heading_ = *line;
  delimiter_ = delimiter_in(heading_);
  if (delimiter_.empty()) {
    rule_ = lines.next().value_or("");
    if (rule_.find_first_not_of("- ") != kNone)
      throw InputError("{} has neither a delimiter in its heading nor dashes under it; {}", file_, kSacctAdvice);
  }
  for (const std::string_view name : cut(heading_)) names_.push_back(heading_key(name));
  if (names_.size() > kMaxColumns) throw InputError("{} has more than {} columns, the limit", file_, kMaxColumns);
}

std::size_t SacctTable::place(std::initializer_list<std::string_view> spellings) const {
  for (const std::string_view name : spellings) {
    const auto found = std::ranges::find(names_, to_lower(name));
    if (found != names_.end()) return static_cast<std::size_t>(found - names_.begin());
  }
  return kNone;
}

std::size_t SacctTable::find(std::initializer_list<std::string_view> spellings) const {
  if (const std::size_t found = place(spellings); found != kNone) return found;
  throw InputError("{} has no column {} in {}; {}", file_, *spellings.begin(), quote(heading_), kSacctAdvice);
}

bool SacctTable::holds_no_job(std::string_view line) const {
  return line == heading_ || line.find_first_not_of(delimiter_ + " \t-\"") == kNone;
}

std::optional<SacctTable::Cells> SacctTable::row(std::string_view line) const {
  Cells cells = cut(line);
  if (cells.size() > names_.size() && delimiter_ == ",")
    throw InputError("{} has commas between its cells, as AllocTRES has within; {}", file_, kSacctAdvice);
  // A job's name may hold the delimiter, which sacct does not escape.
  const auto name = std::ranges::find(names_, "jobname");
  if (cells.size() > names_.size() && name != names_.end()) {
    const auto from = cells.begin() + (name - names_.begin());
    cells.erase(from, from + (std::ssize(cells) - std::ssize(names_)));
  }
  return cells.size() == names_.size() ? std::optional(cells) : std::nullopt;
}

SacctTable::Cells SacctTable::cut(std::string_view line) const {
  // Only a spreadsheet puts quotes around a cell. From sacct they are part of a job's name, and need not pair up.
  if (delimiter_ == "," || delimiter_ == ";") {
    sheet_cells_ = split_row(line, delimiter_[0], kMaxColumns).cells;
    return {sheet_cells_.begin(), sheet_cells_.end()};
  }
  Cells cells;
  const std::string_view guide = delimiter_.empty() ? std::string_view(rule_) : line;
  const std::string_view gap = delimiter_.empty() ? std::string_view(" ") : std::string_view(delimiter_);
  for (std::size_t at = 0; at <= guide.size();) {
    const std::size_t end = std::min(guide.find(gap, at), guide.size());
    cells.push_back(unquoted(trim(line.substr(std::min(at, line.size()), end - at))));
    at = end + gap.size();
  }
  return cells;
}

}  // namespace caravan::own
