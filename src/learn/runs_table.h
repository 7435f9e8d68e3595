#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plan/stated_run.h"

// The table of the user's own runs. docs/formats.md defines it.
namespace caravan::learn {

inline constexpr int kMostRuns = 500;

/// What came of a run. All may be unknown.
struct Outcome {
  std::optional<Seconds> step_time;
  std::optional<Bytes> peak_allocated;
  std::optional<Bytes> peak_reserved;
  std::optional<bool> oom;

  bool is_evidence() const { return step_time || peak_allocated || peak_reserved || oom; }
};

struct MeasuredRun {
  /// "runs.csv, line 3"
  std::string where;
  int line = 0;
  /// Of the layout, what is left out is unknown. A column that the table lacks has given its default.
  plan::RunSettings settings;
  /// The table has no column for the ZeRO stage, which is then the framework's own.
  bool has_default_zero = false;
  Outcome outcome;
  /// The cells of the columns `trial` and `status`, which `tune` writes.
  std::string trial;
  std::string status;
};

struct RunsTable {
  std::vector<MeasuredRun> runs;
  std::vector<std::string> notes;
};

RunsTable read_runs(const std::string& path);

/// Headings and cells.
using Row = std::vector<std::pair<std::string, std::string>>;

/// For the table at that path, of a run whose model, cluster and framework `names` has as they were typed.
Row row_of(const std::string& table, const plan::ProblemRequest& names, const estimate::Problem& problem,
           const layout::Layout& layout, const Outcome& outcome);

/// Starts the table if there is none, and gives it the columns that it lacks. False if it has that row already.
bool add_row(const std::string& path, const Row& row);

void remove_rows(const std::string& path, std::span<const MeasuredRun> runs);

}  // namespace caravan::learn
