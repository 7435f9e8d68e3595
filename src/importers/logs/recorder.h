#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "importers/training_log.h"
#include "launch/statements.h"

namespace caravan::importers::logs {

using launch::Statements;

/// Collects what the lines of one format say, and tells restarts from the same step printed by several ranks.
class Recorder {
 public:
  /// A run starts, and what earlier ones stated no longer holds.
  void begin();
  /// Takes effect at the next step, so that a restart which dies early does not count.
  void state(std::string_view key, std::string_view value);
  /// The same for what every step repeats, which is no sign of a restart.
  void restate(std::string_view key, std::string_view value) { pending_.set(key, value); }
  /// For what is written after the steps that it holds for.
  void conclude(std::string_view key, std::string_view value) {
    pending_.set(key, value);
    current_.set(key, value);
  }
  /// What has been stated since the run began.
  const Statements& pending() const { return pending_; }
  /// For what a format must keep from one line to the next.
  Statements& scratch() { return scratch_; }

  enum class Printers { OneRank, EveryRank };
  void step(LoggedStep step, Printers printers);
  /// For the last step, unless `figure` is empty.
  void not_finite(std::string_view figure);
  void unreadable_step() { ++unreadable_; }
  void timer(std::string_view name, Seconds time);
  void memory(std::optional<Bytes> TrainingLog::*peak, Bytes reading);

  /// For what does not depend on the run's settings.
  TrainingLog& log() { return log_; }
  bool has_steps() const { return !log_.steps.empty(); }
  /// Of timers.
  std::int64_t readings() const { return readings_; }
  std::int64_t unreadable_steps() const { return unreadable_; }
  bool has_begun() const { return starting_; }
  const Statements& statements() const { return current_; }
  TrainingLog finish();

 private:
  TrainingLog log_;
  Statements current_;
  Statements pending_;
  Statements scratch_;
  /// Between a run's banner and its first step.
  bool starting_ = false;
  /// Where the steps since the last start begin; their numbers rise.
  std::ptrdiff_t start_ = 0;
  std::int64_t superseded_ = 0;
  std::int64_t unreadable_ = 0;
  std::int64_t readings_ = 0;
};

}  // namespace caravan::importers::logs
