#include "placement/load_file.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <map>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace caravan::placement {
namespace {

using Rows = std::span<const CsvRow>;
using Names = std::initializer_list<std::string_view>;

const Names kLayer = {"layer", "layers", "layerid", "layeridx", "layerindex", "layername", "moelayer"};
const Names kExpert = {"expert", "experts", "expertid", "expertidx", "expertindex"};
const Names kCount = {"tokens", "count", "counts", "tokencount", "numtokens", "ntokens"};
const Names kLoad = {"load", "loads", "share", "fraction", "frequency"};
const Names kRepeat = {"step", "iteration", "rank"};
const Names kTotal = {"total", "totals", "sum", "grandtotal"};

constexpr double kMaxLoad = 1e18;
constexpr std::size_t kLongestName = 256;
constexpr std::string_view kForms = "the header 'layer,expert,tokens', or 'layer,0,1,...' and a row for each layer";

bool is_one_of(std::string_view cell, Names names) { return std::ranges::count(names, heading_key(cell)) > 0; }

std::optional<std::size_t> column_of(const CsvRow& header, Names names) {
  const auto found =
      std::ranges::find_if(header.cells, [&](const std::string& cell) { return is_one_of(cell, names); });
  return found == header.cells.end() ? std::nullopt : std::optional<std::size_t>(found - header.cells.begin());
}

/// "3", or "3.0" and "3e0" as a column of floats has it.
std::optional<int> whole(std::string_view text) {
  std::string plain(text);
  std::ranges::replace(plain, ',', '.');
  double value = 0;
  const char* end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  const bool is_whole =
      error == std::errc() && stop == end && value >= 0 && value <= INT_MAX && value == std::floor(value);
  return is_whole ? std::optional(static_cast<int>(value)) : std::nullopt;
}

/// Also "e3" and "Expert 3".
std::optional<int> expert_number(std::string_view text) {
  if (const auto plain = whole(text)) return plain;
  const std::string key = heading_key(text);
  for (const std::string_view prefix : {"expert", "exp", "e"}) {
    if (key.starts_with(prefix)) return whole(std::string_view(key).substr(prefix.size()));
  }
  return std::nullopt;
}

/// Gathers loads in any order, and checks that they make a whole table.
class Collector {
 public:
  explicit Collector(const CsvTable& table) : table_(table) {}

  int expert(const CsvRow& row, std::size_t column) const {
    if (const auto number = expert_number(row[column])) return *number;
    throw InputError("{}: {} is no expert's number; the file needs {}", table_.where(row), quote(row[column]), kForms);
  }

  /// With `repeats`, the loads of one expert add up.
  void add(const CsvRow& row, std::size_t column, std::string_view layer, int expert,
           CsvTable::Expected expected = CsvTable::Expected::Any, bool repeats = false) {
    if (layer.empty()) throw InputError("{}: the layer is missing", table_.where(row));
    if (layer.size() > kLongestName) {
      throw InputError("{}: the layer is {}, but a name may have at most {} characters", table_.where(row),
                       quote(layer), kLongestName);
    }
    const double load = table_.number(row, column, fmt::format("the load of expert {}", expert), expected);
    if (load < 0 || load > kMaxLoad) {
      throw InputError("{}: the load of expert {} is {}, but must be from 0 to {:g}", table_.where(row), expert,
                       quote(row[column]), kMaxLoad);
    }
    const auto number = whole(layer);
    const auto [place, is_new] =
        places_.try_emplace(number ? std::to_string(*number) : std::string(layer), loads_.size());
    if (is_new) {
      file_.layers.push_back({place->first, number, {}});
      loads_.emplace_back();
      first_rows_.push_back(&row);
    }
    lowest_ = std::min(lowest_, expert);
    highest_ = std::max(highest_, expert);
    check_limits(row);
    const auto [entry, is_first] = loads_[place->second].try_emplace(expert, 0);
    if (!is_first && !repeats) {
      throw InputError("{}: layer {} has expert {} twice; rows add up only beside a column 'step' or 'rank'",
                       table_.where(row), quote(layer), expert);
    }
    entry->second += load;
  }

  LoadFile finish() {
    if (loads_.empty()) throw InputError("{} has no loads; it needs {}", table_.name(), kForms);
    file_.first_expert = first_expert();
    for (std::size_t i = 0; i < loads_.size(); ++i) {
      for (int expert = first_expert(); expert <= highest_; ++expert) {
        if (!loads_[i].contains(expert)) {
          throw InputError("{}: layer {} has no load for expert {}, but experts run to {}; write 0 for an idle one",
                           table_.where(*first_rows_[i]), quote(file_.layers[i].name), expert, highest_);
        }
        file_.layers[i].loads.push_back(loads_[i][expert]);
      }
    }
    if (std::ranges::all_of(file_.layers, [](const LayerLoads& layer) { return layer.number.has_value(); })) {
      std::ranges::sort(file_.layers, {}, &LayerLoads::number);
    }
    return std::move(file_);
  }

 private:
  int first_expert() const { return lowest_ == 0 ? 0 : 1; }

  void check_limits(const CsvRow& row) const {
    const std::int64_t experts = std::int64_t{highest_} + 1 - first_expert();
    if (experts > kMaxLoadExperts || std::ssize(loads_) > kMaxLoadLayers || experts * std::ssize(loads_) > kMaxLoads) {
      throw InputError("{}: this makes {} of {}, but the limits are {} layers, {} experts and {} loads in all",
                       table_.where(row), counted(std::ssize(loads_), "layer"), counted(experts, "expert"),
                       with_commas(kMaxLoadLayers), with_commas(kMaxLoadExperts), with_commas(kMaxLoads));
    }
  }

  const CsvTable& table_;
  LoadFile file_;
  std::map<std::string, std::size_t> places_;
  std::vector<std::map<int, double>> loads_;
  std::vector<const CsvRow*> first_rows_;
  int lowest_ = kMaxLoadExperts;
  int highest_ = 0;
};

/// Leaves out totals, and the header where joined files repeat it.
bool holds_loads(const CsvTable& table, const CsvRow& row, const CsvRow& header) {
  if (row.cells == header.cells || is_one_of(row[0], kTotal) || is_one_of(row[1], kTotal)) return false;
  if (row.cells.size() > header.cells.size()) {
    throw InputError("{} has {} cells, but the table has {}; a number with a comma in it needs quotes",
                     table.where(row), row.cells.size(), counted(std::ssize(header.cells), "column"));
  }
  return true;
}

std::optional<std::size_t> load_column(const CsvRow& header) {
  const auto count = column_of(header, kCount);
  return count ? count : column_of(header, kLoad);
}

bool is_long_header(const CsvRow& row) { return column_of(row, kExpert) && load_column(row); }

LoadFile read_long(const CsvTable& table, const CsvRow& header, Rows rows) {
  const auto layer = column_of(header, kLayer);
  const std::size_t expert = *column_of(header, kExpert);
  const std::size_t load = *load_column(header);
  const std::string key = heading_key(header[load]);
  for (std::size_t other = load + 1; other < header.cells.size(); ++other) {
    if (heading_key(header[other]) != key) continue;
    throw InputError("{}: both {} and {} may hold the loads; rename one", table.where(header), quote(header[load]),
                     quote(header[other]));
  }
  const bool repeats = column_of(header, kRepeat).has_value();
  const auto expected = column_of(header, kCount) ? CsvTable::Expected::Whole : CsvTable::Expected::Any;
  Collector collector(table);
  for (const CsvRow& row : rows) {
    if (!holds_loads(table, row, header)) continue;
    collector.add(row, load, layer ? row[*layer] : "0", collector.expert(row, expert), expected, repeats);
  }
  return collector.finish();
}

LoadFile read_row_per_expert(const CsvTable& table, const CsvRow& header, Rows rows) {
  const std::size_t label = *column_of(header, kExpert);
  if (column_of(header, kLayer)) {
    throw InputError("{}: no column holds the loads; name it 'tokens' or 'load'", table.where(header));
  }
  std::vector<std::size_t> layers;
  for (std::size_t column = label + 1; column < header.cells.size(); ++column) {
    if (!is_one_of(header[column], kTotal)) layers.push_back(column);
  }
  Collector collector(table);
  for (const CsvRow& row : rows) {
    if (layers.empty() || !holds_loads(table, row, header)) continue;
    const int expert = collector.expert(row, label);
    for (const std::size_t column : layers) collector.add(row, column, header[column], expert);
  }
  return collector.finish();
}

LoadFile read_row_per_layer(const CsvTable& table, const CsvRow& header, Rows rows) {
  auto label = column_of(header, kLayer);
  const bool repeats = column_of(header, kRepeat).has_value();
  if (!label && !expert_number(header[0]) && !is_one_of(header[0], kRepeat)) label = 0;
  Collector collector(table);
  std::map<std::size_t, int> experts;
  for (std::size_t column = 0; column < header.cells.size(); ++column) {
    // Totals and remarks have no digit in their heading.
    const bool is_other = column == label || header[column].find_first_of("0123456789") == std::string_view::npos;
    if (!is_other) experts[column] = collector.expert(header, column);
  }
  if (experts.empty()) throw InputError("{} names no expert; the file needs {}", table.where(header), kForms);
  if (const auto [column, expert] = *experts.begin(); expert == 1 && column > 0 && column - 1 != label) {
    const std::string_view before = header[column - 1];
    if (!rows.empty() && is_number(rows[0][column - 1]) && !is_one_of(before, kRepeat) && !is_one_of(before, kTotal)) {
      throw InputError("{}: the column before expert 1 is headed {}; head it 0 if it holds an expert, or remove it",
                       table.where(header), quote(before));
    }
  }
  int count = 0;
  for (const CsvRow& row : rows) {
    if (!holds_loads(table, row, header)) continue;
    const std::string layer = label ? std::string(row[*label]) : std::to_string(repeats ? 0 : count++);
    for (const auto& [column, expert] : experts)
      collector.add(row, column, layer, expert, CsvTable::Expected::Any, repeats);
  }
  return collector.finish();
}

/// Whether `size` cells, at least two, count up from 0 or 1.
template <typename Cell>
bool counts_up(std::size_t size, Cell cell) {
  const int first = whole(cell(0)).value_or(2);
  if (size < 2 || first > 1) return false;
  for (std::size_t i = 1; i < size; ++i) {
    if (whole(cell(i)) != first + static_cast<int>(i)) return false;
  }
  return true;
}

LoadFile read_without_header(const CsvTable& table, Rows rows) {
  const auto numbered = [&](std::size_t column, std::size_t size) {
    return counts_up(std::min(size, rows.size()), [&](std::size_t i) { return rows[i][column]; });
  };
  const std::size_t width = rows[0].cells.size();
  if (width == 3 && numbered(1, 2) && rows[0][0] == rows[1][0]) {
    return read_long(table, {0, {"layer", "expert", "tokens"}}, rows);
  }
  if (numbered(0, rows.size())) {
    throw InputError("{}: the first column may hold loads or number the rows; the file needs {}", table.where(rows[0]),
                     kForms);
  }
  CsvRow header{.line = rows[0].line, .cells = {}};
  // One "nan" does not make a column of loads into one of names.
  if (std::ranges::none_of(rows, [](const CsvRow& row) { return is_number(row[0]); }))
    header.cells.emplace_back("layer");
  for (int expert = 0; header.cells.size() < width; ++expert) header.cells.push_back(fmt::format("e{}", expert));
  return read_row_per_layer(table, header, rows);
}

/// Without the titles above the table and the notes below it.
Rows body_of(Rows rows) {
  const auto filled = [](const CsvRow& row) { return std::ssize(row.cells) - std::ranges::count(row.cells, ""); };
  while (!rows.empty() && filled(rows.back()) == 1 && !is_number(rows.back().cells.back()))
    rows = rows.first(rows.size() - 1);
  if (rows.empty()) return rows;
  auto first = std::ranges::find_if(rows, is_long_header);
  if (first == rows.end()) {
    const auto last_filled = filled(rows.back());
    first = std::ranges::find_if(rows, [&](const CsvRow& row) {
      return is_number(row[0]) ||
             (filled(row) > 1 && (column_of(row, kLayer) || column_of(row, kExpert) || 2 * filled(row) > last_filled));
    });
  }
  return {first, rows.end()};
}

}  // namespace

LoadFile read_loads(const CsvTable& table) {
  const Rows rows = body_of(table.rows());
  if (rows.empty()) return Collector(table).finish();
  const CsvRow& top = rows[0];
  if (is_long_header(top)) return read_long(table, top, rows.subspan(1));
  if (column_of(top, kExpert)) return read_row_per_expert(table, top, rows.subspan(1));
  const std::size_t last = top.cells.size() - 1;
  const std::size_t corner = is_number(top[0]) ? 0 : 1;
  const bool numbers_experts =
      rows.size() > 1 && counts_up(last + 1 - corner, [&](std::size_t i) { return top[corner + i]; });
  const bool has_words = std::ranges::none_of(top.cells, is_number);
  if (numbers_experts || has_words || column_of(top, kLayer)) return read_row_per_layer(table, top, rows.subspan(1));
  return read_without_header(table, rows);
}

}  // namespace caravan::placement
