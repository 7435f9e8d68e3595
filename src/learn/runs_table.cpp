#include "learn/runs_table.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/csv.h"
#include "base/files.h"
#include "base/presets.h"
#include "base/spelling.h"
#include "estimate/settled.h"

namespace caravan::learn {
namespace {

namespace fs = std::filesystem;
using layout::Layout;

constexpr std::string_view kStepTime = "step_time_s";
constexpr std::string_view kAllocated = "peak_allocated_bytes";
constexpr std::string_view kReserved = "peak_reserved_bytes";
constexpr std::string_view kOom = "oom";
constexpr std::string_view kDefault = "default";
constexpr std::array kOutcomes{kStepTime, kAllocated, kReserved, kOom};

/// Those that follow from the others, unless they are given.
bool is_derived(std::string_view key) {
  return is_among(key, {"etp", "shard_degree", "offload", "sequence_parallel", "schedule", "order", "layers_per_chunk",
                        "recomputed_per_chunk"});
}

bool names_outcome(const CsvRow& row) {
  return std::ranges::any_of(row.cells, [](const std::string& cell) {
    return std::ranges::count(kOutcomes, heading_key(cell), heading_key) > 0;
  });
}

/// Titles may stand above it.
const CsvRow& header_of(const CsvTable& table) {
  const auto header = std::ranges::find_if(table.rows(), names_outcome);
  if (header == table.rows().end()) {
    throw InputError("{} has no column {}, {}, {} or {}, so it is no table of runs", table.name(), kStepTime,
                     kAllocated, kReserved, kOom);
  }
  return *header;
}

class Reader {
 public:
  explicit Reader(const std::string& path)
      : table_(CsvTable::read(path)), folder_(fs::path(path).parent_path()), header_(header_of(table_)) {}

  RunsTable read() {
    RunsTable result{.notes = find_columns()};
    const auto first = table_.rows().begin() + (&header_ - table_.rows().data()) + 1;
    if (table_.rows().end() - first > kMostRuns)
      throw InputError("{} has more than {} runs; keep those that are most like the job", table_.name(), kMostRuns);
    for (auto row = first; row != table_.rows().end(); ++row) {
      if (row->cells.size() > header_.cells.size())
        throw InputError("{} has more cells than there are headings; put a list in quotes", table_.where(*row));
      if (row->cells != header_.cells) result.runs.push_back(read_run(*row));
    }
    return result;
  }

 private:
  /// Returns a note on those that are passed over.
  std::vector<std::string> find_columns() {
    plan::RunSettings any;
    std::vector<std::string> keys{"trial", "status"};
    keys.insert(keys.end(), kOutcomes.begin(), kOutcomes.end());
    std::map<std::string, std::string> by_heading;
    for (const Setting& setting : Settings(any)) {
      keys.push_back(setting.key());
      by_heading[heading_key(setting.flag())] = setting.flag().starts_with("--no-") ? "no_" + keys.back() : keys.back();
    }
    for (const std::string& key : keys) by_heading[heading_key(key)] = key;
    std::vector<std::string> others;
    for (std::size_t column = 0; column < header_.cells.size(); ++column) {
      const std::string& heading = header_.cells[column];
      if (const auto known = by_heading.find(heading_key(heading)); known != by_heading.end()) {
        if (!columns_.emplace(known->second, column).second)
          throw InputError("{} has the column {} twice", table_.name(), known->second);
      } else if (!heading.empty()) {
        refuse_misspelling(heading, keys);
        others.push_back(quote(heading));
      }
    }
    if (others.empty()) return {};
    return {fmt::format("in {}, these columns are no flags and were passed over: {}", table_.name(), join(others))};
  }

  bool has_heading(const std::string& key) const {
    return std::ranges::count(header_.cells, heading_key(key), heading_key) > 0;
  }

  /// The table has no such column, or this row says that it has the default.
  bool lacks(const CsvRow& row, const std::string& key) const {
    return !columns_.contains(key) || to_lower(row[columns_.at(key)]) == kDefault;
  }

  void refuse_misspelling(const std::string& heading, const std::vector<std::string>& keys) const {
    constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {{"mbs", "micro_batch"},
                                                                             {"micro_batch_size", "micro_batch"},
                                                                             {"gbs", "global_batch"},
                                                                             {"global_batch_size", "global_batch"},
                                                                             {"batch_size", "global_batch"},
                                                                             {"seq_len", "seq"},
                                                                             {"seq_length", "seq"},
                                                                             {"sequence_length", "seq"},
                                                                             {"num_gpus", "gpus"},
                                                                             {"world_size", "gpus"},
                                                                             {"ranks", "gpus"},
                                                                             {"vp", "vpp"},
                                                                             {"virtual_pipeline", "vpp"},
                                                                             {"tensor", "tp"},
                                                                             {"pipeline", "pp"},
                                                                             {"context", "cp"},
                                                                             {"expert", "ep"},
                                                                             {"expert_tensor", "etp"},
                                                                             {"zero_stage", "zero"},
                                                                             {"dispatcher", "dispatch"},
                                                                             {"system", "cluster"}};
    const std::string typed = plain_key(heading);
    // Of tp_size, tensor_parallel_degree or Megatron-LM's tensor_model_parallel_size.
    const std::string stem = typed.substr(0, std::min({typed.find("_model_parallel"), typed.find("_parallel"),
                                                       typed.find("_size"), typed.find("_degree")}));
    const auto stands_for = [&](const std::string& name, const std::string& key) {
      return std::ranges::count(kOtherNames, std::pair<std::string_view, std::string_view>(name, key)) > 0;
    };
    for (const std::string& key : keys) {
      const bool lacks_unit = key == typed + "_s" || key == typed + "_bytes";
      const bool is_other_name = stands_for(typed, key) || stands_for(stem, key) || (stem == key && key.ends_with('p'));
      if (lacks_unit || (is_other_name && !has_heading(key)) ||
          (is_misspelling(typed, key) && !is_among(typed, {"notes", "note", "mode"})))
        throw InputError("{} has a column {}; did you mean '{}'? If not, rename it", table_.name(), quote(heading),
                         key);
    }
  }

  std::string_view cell(const CsvRow& row, std::string_view key) const {
    const auto column = columns_.find(key);
    const std::string_view text = column == columns_.end() ? "" : row[column->second];
    return is_among(to_lower(text), {"nan", "na", "n/a", "null", "-", kDefault}) ? "" : text;
  }

  std::optional<bool> flag(const CsvRow& row, std::string_view key) const {
    const std::string text = to_lower(cell(row, key));
    if (text.empty()) return std::nullopt;
    if (!is_among(text, {"true", "yes", "1", "1.0", "false", "no", "0", "0.0"}))
      throw InputError("{}: {} is {}, but must be true or false", table_.where(row), key, quote(text));
    return is_among(text, {"true", "yes", "1", "1.0"});
  }

  template <typename Quantity>
  std::optional<Quantity> figure(const CsvRow& row, std::string_view key, Quantity least, std::string_view unit) const {
    if (cell(row, key).empty()) return std::nullopt;
    const auto expected = std::same_as<Quantity, Bytes> ? CsvTable::Expected::Whole : CsvTable::Expected::Any;
    const Quantity value(table_.number(row, columns_.find(key)->second, key, expected));
    if (value >= least) return value;
    throw InputError("{}: {} is {}, but must be in {}, or empty", table_.where(row), key, quote(cell(row, key)), unit);
  }

  /// As it would be typed.
  std::string word_for(const CsvRow& row, const Setting& setting) const {
    const std::string key = setting.key();
    const std::string text(cell(row, key));
    const bool is_count = setting.kind == Setting::Kind::Count;
    if ((is_count || setting.kind == Setting::Kind::Number) && !setting.is_list && is_number(text)) {
      const auto expected = is_count ? CsvTable::Expected::Whole : CsvTable::Expected::Any;
      return fmt::format("{}", table_.number(row, columns_.find(key)->second, key, expected));
    }
    std::error_code ignored;
    const bool is_beside =
        !setting.presets.empty() && !find_preset(setting.presets, text) && fs::exists(folder_ / text, ignored);
    return is_beside ? (folder_ / text).string() : text;
  }

  void read_setting(const CsvRow& row, Setting& setting) const {
    const std::string key = setting.key();
    if (setting.is_switch()) {
      const std::optional<bool> off = flag(row, "no_" + key);
      if (const std::optional<bool> on = off ? !*off : flag(row, key))
        setting.set(std::vector<Setting::Item>{*on}, Origin::Typed);
    } else if (!cell(row, key).empty()) {
      const std::string word = word_for(row, setting);
      try {
        setting.parse(setting.flag(), {word}, Origin::Typed);
      } catch (const InputError& error) {
        throw InputError("{}: {}", table_.where(row), error.what());
      }
    }
  }

  MeasuredRun read_run(const CsvRow& row) const {
    MeasuredRun run{
        .where = table_.where(row),
        .line = row.line,
        .outcome = {figure(row, kStepTime, Seconds(1e-6), "seconds above zero"), figure(row, kAllocated, kMiB, "bytes"),
                    figure(row, kReserved, kMiB, "bytes"), flag(row, kOom)},
        .trial = std::string(cell(row, "trial")),
        .status = std::string(cell(row, "status"))};
    if (!run.outcome.oom && is_among(to_lower(run.status), {"oom", "out of memory"})) run.outcome.oom = true;
    Settings settings(run.settings);
    for (Setting& setting : settings) read_setting(row, setting);
    for (Setting& setting : Settings(run.settings.layout)) {
      const std::string key = setting.key();
      // The default stage is the framework's, and the chunks follow from a schedule.
      const bool has_default = key != "zero" && !is_derived(key) && (key != "vpp" || cell(row, "schedule").empty());
      if (has_default && lacks(row, key)) setting.set(setting.value(), Origin::Typed);
    }
    run.has_default_zero = lacks(row, "zero");
    return run;
  }

  CsvTable table_;
  fs::path folder_;
  const CsvRow& header_;
  std::map<std::string, std::size_t, std::less<>> columns_;
};

/// A file near `table` is named from there, so that their folder can move.
std::string cell_of(const Setting& setting, const std::string& table) {
  const Setting::Value value = setting.value();
  if (value && setting.is_switch()) return std::get<bool>(value->front()) ? "true" : "false";
  std::string text = join(setting.typed_value(), " ");
  std::error_code ignored;
  const bool is_file = !setting.presets.empty() && !find_preset(setting.presets, text) && fs::exists(text, ignored);
  if (!is_file) return text;
  const std::string near = fs::relative(text, fs::absolute(table).parent_path(), ignored);
  if (near.empty() || near.starts_with("../../")) return fs::absolute(text).lexically_normal();
  return near.starts_with("../") ? near : "./" + near;
}

std::string line_of(const std::vector<std::string>& cells, char separator) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += separator;
    const bool needs_quotes = cell.find_first_of(",;|\t\"\n#") != std::string::npos;
    if (needs_quotes) line += '"';
    for (const char c : cell) line += c == '"' ? std::string(2, c) : std::string(1, c);
    if (needs_quotes) line += '"';
  }
  return line + '\n';
}

/// What the rows of a table meant by lacking this column.
std::string meaning_of_absence(const std::string& key) {
  layout::LayoutChoices plain;
  for (const Setting& setting : Settings(plain)) {
    if (setting.key() != key || is_derived(key)) continue;
    return key == "zero" || key == "vpp" ? std::string(kDefault) : cell_of(setting, "");
  }
  return "";
}

}  // namespace

RunsTable read_runs(const std::string& path) { return Reader(path).read(); }

Row row_of(const std::string& table, const plan::ProblemRequest& names, const estimate::Problem& problem,
           const Layout& layout, const Outcome& outcome) {
  const layout::Job& job = problem.job;
  plan::RunSettings run{{names.model, names.cluster, job.gpus, std::nullopt, job.seq, job.global_batch},
                        all_given(layout)};
  run.problem.software = {names.software.framework.value_or(problem.software.framework.name),
                          all_given(estimate::without_idle_settings(problem, layout)), names.software.mtp};
  plan::RunSettings plain;
  const Settings defaults(plain);
  Row row;
  for (const Setting& setting : Settings(run)) {
    const std::string key = setting.key();
    const bool is_always =
        is_among(key, {"precision", "tp", "cp", "pp", "vpp", "ep", "micro_batch", "zero", "recompute"}) ||
        (key == "sequence_parallel" && layout.tp > 1) || (key == "schedule" && layout.pp > 1);
    if (is_always || setting.value() != defaults.find(setting.flag())->value())
      row.emplace_back(key, cell_of(setting, table));
  }
  const auto bytes = [](const std::optional<Bytes>& size) { return size ? fmt::format("{:.0f}", size->value()) : ""; };
  // With three decimals, a time could be taken for thousands.
  row.emplace_back(kStepTime, outcome.step_time ? fmt::format("{:.6f}", outcome.step_time->value()) : "");
  row.emplace_back(kAllocated, bytes(outcome.peak_allocated));
  row.emplace_back(kReserved, bytes(outcome.peak_reserved));
  row.emplace_back(kOom, outcome.oom ? fmt::format("{}", *outcome.oom) : "");
  return row;
}

bool add_row(const std::string& path, const Row& row) {
  std::error_code ignored;
  const std::string old = fs::exists(path, ignored) ? read_text(path) : "";
  std::string text;
  std::vector<std::vector<std::string>> rows(1);
  char separator = ',';
  char decimal_mark = '.';
  if (!trim(old).empty()) {
    const CsvTable table(old, path);
    const CsvRow& header = header_of(table);
    int number = 0;
    for (const std::string_view line : split(old, '\n')) {
      if (++number < header.line || line.starts_with('#')) text += std::string(line) + '\n';
    }
    rows.clear();
    for (const CsvRow& each : table.rows()) {
      if (each.line >= header.line) rows.push_back(each.cells);
    }
    if (table.separator() != ' ') separator = table.separator();
    decimal_mark = table.decimal_mark().value_or('.');
  }
  std::vector<std::string> added;
  for (auto [key, cell] : row) {
    const auto column =
        static_cast<std::size_t>(std::ranges::find(rows[0], heading_key(key), heading_key) - rows[0].begin());
    if (column == rows[0].size()) {
      for (std::vector<std::string>& each : rows) {
        each.resize(std::max(each.size(), column + 1));
        each[column] = &each == rows.data() ? key : meaning_of_absence(key);
      }
    }
    if (is_among(key, {kStepTime, "routing_skew"})) std::ranges::replace(cell, '.', decimal_mark);
    added.resize(rows[0].size());
    added[column] = cell;
  }
  for (std::vector<std::string>& each : rows) each.resize(std::max(each.size(), added.size()));
  if (std::ranges::count(rows, added) > 0) return false;
  if (std::ssize(rows) > kMostRuns)
    throw InputError("{} has {} runs, which is the most; start another", path, kMostRuns);
  rows.push_back(added);
  for (const std::vector<std::string>& each : rows) text += line_of(each, separator);
  write_text(path, text);
  return true;
}

void remove_rows(const std::string& path, std::span<const MeasuredRun> runs) {
  const std::string old = read_text(path);
  std::string text;
  int number = 0;
  for (const std::string_view line : split(old, '\n')) {
    if (std::ranges::count(runs, ++number, &MeasuredRun::line) == 0) text += std::string(line) + '\n';
  }
  write_text(path, text);
}

}  // namespace caravan::learn
