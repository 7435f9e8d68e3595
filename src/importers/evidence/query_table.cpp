#include "importers/evidence/query_table.h"

#include <algorithm>
#include <array>

#include "base/csv.h"
#include "base/csv_row.h"
#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

constexpr std::string_view kSeparators = "\t;|,";

char separator_of(std::string_view header) {
  return std::ranges::max(kSeparators, {}, [&](char one) { return std::ranges::count(header, one); });
}

std::vector<std::string> cells_of(std::string_view line, char separator) {
  return split_row(line, separator, QueryTable::kMostColumns).cells;
}

/// "Power Draw [W]" and "power.draw" have one key, and so have the older and the newer name of a field.
std::string key_of(std::string_view heading) {
  constexpr std::string_view kOlder = "clocksthrottlereasons";
  const std::string key = heading_key(heading);
  return key.starts_with(kOlder) ? fmt::format("clockseventreasons{}", key.substr(kOlder.size())) : key;
}

/// Other text uses these words too, so a lone heading counts only in nvidia-smi's own spelling.
bool is_known(std::string_view heading, bool alone) {
  constexpr auto kStems = std::to_array<std::string_view>(
      {"utilization.gpu", "memory.total", "memory.used", "memory.free", "temperature.gpu", "power.draw", "pci.bus_id",
       "ecc.errors.", "clocks_event_reasons.", "clocks_throttle_reasons.", "clocks.current.", "pcie.link.",
       "remapped_rows.", "driver_version"});
  const std::string lower = to_lower(heading);
  const std::string key = alone ? "" : heading_key(heading);
  return std::ranges::any_of(kStems, [&](std::string_view stem) {
    return lower.starts_with(stem) || (!key.empty() && key[0] == stem[0] && key == heading_key(stem));
  });
}

/// No GPU reads more in that unit.
double highest_in(std::string_view unit) {
  if (unit == "%" || unit == "C") return 999;
  return unit == "W" ? 3000 : 1e18;
}

/// nvidia-smi prints two decimals at most, so a mark before three last digits groups thousands, if the unit goes so
/// high.
std::optional<double> figure_in(std::string_view text, std::string_view unit) {
  if (!is_number(text)) return std::nullopt;
  std::string figure(text);
  std::erase_if(figure, [](char c) { return c == ' ' || c == '\''; });
  const std::size_t last = figure.find_last_of(".,");
  if (last == std::string::npos) return reading(figure);
  const bool may_group = figure.size() == last + 4 && !figure.starts_with('0') && figure.find_first_of(".,") <= 3;
  const std::string decimals = figure.substr(last + 1);
  std::erase_if(figure, [](char c) { return c == '.' || c == ','; });
  if (may_group && reading(figure) <= highest_in(unit)) return reading(figure);
  return reading(figure.insert(figure.size() - decimals.size(), "."));
}

}  // namespace

bool QueryTable::is_header(std::string_view line) {
  line.remove_prefix(label_length(line));
  // The command itself may stand above its output, and other formats have keys of these names.
  if (line.find_first_of("<=:") != std::string_view::npos || contains(line, "--")) return false;
  const std::string lower = to_lower(line);
  constexpr std::array kWords{"util", "memory", "temp", "power", "pci", "ecc", "clocks", "remapped", "driver"};
  if (std::ranges::none_of(kWords, [&](const char* word) { return contains(lower, word); })) return false;
  const std::vector<std::string> headings = cells_of(line, separator_of(line));
  const bool alone = std::ranges::count(headings, "") + 1 == std::ssize(headings);
  return std::ranges::any_of(headings, [&](const std::string& heading) { return is_known(heading, alone); });
}

QueryTable::QueryTable(std::string_view header, const LineReader& lines)
    : lines_(&lines), labelled_(label_length(header) > 0), separator_(separator_of(header)) {
  for (const std::string& heading : cells_of(header.substr(label_length(header)), separator_)) {
    const std::string_view bracket = importers::logs::after(heading, contains(heading, "[") ? "[" : "(");
    columns_.emplace(key_of(heading), Column{width_++, as_name(bracket.substr(0, bracket.find_first_of("])")))});
  }
  if (width_ > kMostColumns) throw InputError("{} has more than {} fields, the limit", lines.where(), kMostColumns);
}

bool QueryTable::take(std::string_view line) {
  const std::size_t label = labelled_ ? label_length(line) : 0;
  label_ = as_name(line.substr(0, label > 0 ? line.find(':') : 0));
  line.remove_prefix(label);
  if (line.find_first_not_of("\t;|, \"`-:") == std::string_view::npos) return false;
  cells_ = cells_of(line, separator_);
  while (cells_.size() > width_ && cells_.back().empty()) cells_.pop_back();
  if (cells_.size() == width_) return true;
  throw InputError("{} has {}, but the header has {}{}", lines_->where(), counted(std::ssize(cells_), "field"), width_,
                   cells_.size() < width_ ? "; it is cut off, or is no row of the table" : "");
}

const QueryTable::Column* QueryTable::answering(Fields fields) const {
  for (const std::string_view field : fields) {
    const auto column = columns_.find(key_of(field));
    if (column == columns_.end()) continue;
    // nvidia-smi puts its excuses in brackets.
    const std::string cell = to_lower(cells_[column->second.place]);
    if (!cell.empty() && !cell.starts_with('[') && cell != "n/a" && cell != "#n/a" && cell != "nan")
      return &column->second;
  }
  return nullptr;
}

std::string_view QueryTable::text(Fields fields) const {
  const Column* const column = answering(fields);
  return column == nullptr ? std::string_view() : cells_[column->place];
}

std::optional<double> QueryTable::number(Fields fields, std::string_view unit) const {
  const Column* const column = answering(fields);
  if (column == nullptr) return std::nullopt;
  const std::string cell = to_lower(cells_[column->place]);
  if (contains(cell, "error") || cell == "err!" || contains(cell, "not ")) return std::nullopt;
  const std::size_t end = std::min(cell.find_first_not_of("-0123456789.,' "), cell.size());
  const auto is_unit = [&](std::string_view text) { return text.empty() || heading_key(text) == heading_key(unit); };
  const auto value = figure_in(trim(std::string_view(cell).substr(0, end)), unit);
  if (!value || !is_unit(cell.substr(end))) {
    throw InputError("{}: {} is {}, but must be a number{}{}", lines_->where(), *fields.begin(),
                     quote(cells_[column->place]), unit.empty() ? "" : " of ", unit);
  }
  if (!unit.empty() && !is_unit(column->unit))
    throw InputError("{}: {} is in {}, but must be in {}", lines_->where(), *fields.begin(), quote(column->unit), unit);
  return value;
}

}  // namespace caravan::importers
