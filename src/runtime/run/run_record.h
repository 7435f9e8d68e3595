#pragma once

#include <string>
#include <vector>

#include "base/fields.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "run/run_report.h"

namespace caravan::run {

Seconds unix_time();
/// Where the paths that were typed start.
std::string working_folder();

/// The starts in a folder's record; none if it has no record that Caravan wrote and can read.
std::vector<Field> read_starts(const std::string& out);

/// `run.json`: an entry for each time that the run was started. docs/formats.md has the format.
class RunRecord {
 public:
  /// Reads the earlier starts in `out`, and writes nothing. The end of one that left no word is taken from
  /// metrics.jsonl, so that must still be as it was left.
  explicit RunRecord(const std::string& out);

  /// Whether the last start ended in this way, after this step.
  bool ended(Ending ending, int step) const { return last_ending_ == name_of(ending) && last_step_ == step; }
  /// The same, and its model is still there.
  bool completed(Ending ending, int step) const { return has_model_ && ended(ending, step); }
  /// Why the earlier starts cannot be read; empty if they can.
  const std::string& damage() const { return damage_; }
  const std::vector<RunWarning>& warnings() const { return warnings_; }
  /// How long the earlier starts ran, and how long until the last of them had reached its target.
  Seconds earlier_time() const { return earlier_time_; }
  std::optional<Seconds> time_to_target() const { return time_to_target_; }
  /// Of the model that the last start wrote.
  std::optional<int> model_step() const { return model_step_; }

  /// Writes the earlier starts and this one. A failure is only a warning, since the run is worth more than its record.
  void write(const Json& start) const;

 private:
  void read(const std::string& out);

  std::string path_;
  std::vector<std::string> earlier_;
  bool has_model_;
  std::string damage_;
  std::vector<RunWarning> warnings_;
  Seconds earlier_time_;
  std::optional<Seconds> time_to_target_;
  std::optional<int> model_step_;
  std::string last_ending_;
  std::int64_t last_step_ = 0;
};

}  // namespace caravan::run
