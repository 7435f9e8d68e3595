#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/report/columns.h"
#include "base/report/table.h"
#include "base/units.h"

// What to change in a job, in its framework's own arguments.
namespace caravan::plan {

struct Change {
  std::string argument;
  /// Nothing where the argument is left out; empty for a switch that is given.
  std::optional<std::string> from;
  std::optional<std::string> to;

  /// "add --moe-grouped-gemm", "set --micro-batch-size to 2"
  std::string text() const;
};
void list_columns(Columns<Change>& columns);

/// A setting that would make a job faster without changing what it computes.
struct FasterSetting {
  /// In Caravan's flags.
  std::string flags;
  Seconds step_time;
  /// Empty for a framework that has no launch.
  std::vector<Change> changes;

  /// The changes, or else the flags.
  std::string text() const;
};
void list_columns(Columns<FasterSetting>& columns);

}  // namespace caravan::plan
