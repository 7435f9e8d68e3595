#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "importers/training_log.h"

namespace caravan::importers::logs {

/// What a run says about itself, in the framework's own words.
class Statements {
 public:
  void set(std::string_view key, std::string_view value);
  bool has(std::string_view key) const { return values_.contains(key); }
  /// Empty if it is not stated, or is Python's None.
  std::string_view text(std::string_view key) const;
  /// A list of one number counts as that number.
  std::optional<double> number(std::string_view key) const;
  std::int64_t count(std::string_view key, std::int64_t fallback = 0) const;
  bool on(std::string_view key) const { return text(key) == "True"; }
  bool off(std::string_view key) const { return text(key) == "False"; }
  bool operator==(const Statements&) const = default;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

/// Collects what the lines of one format say, and tells restarts from the same step printed by several ranks.
class Recorder {
 public:
  /// A run starts, and what earlier ones stated no longer holds.
  void begin();
  /// Takes effect at the next step, so that a restart which dies early does not count.
  void state(std::string_view key, std::string_view value);
  /// The same for what every step repeats, which is no sign of a restart.
  void restate(std::string_view key, std::string_view value) { pending_.set(key, value); }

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
  /// Between a run's banner and its first step.
  bool starting_ = false;
  /// Where the steps since the last start begin; their numbers rise.
  std::ptrdiff_t start_ = 0;
  std::int64_t superseded_ = 0;
  std::int64_t unreadable_ = 0;
  std::int64_t readings_ = 0;
};

}  // namespace caravan::importers::logs
