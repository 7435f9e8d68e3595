#include "importers/logs/recorder.h"

#include <algorithm>

#include "base/text.h"

namespace caravan::importers::logs {

void Recorder::begin() {
  pending_ = {};
  starting_ = true;
}

void Recorder::state(std::string_view key, std::string_view value) {
  pending_.set(key, value);
  starting_ = true;
}

void Recorder::step(LoggedStep step, Printers printers) {
  std::vector<LoggedStep>& steps = log_.steps;
  if (pending_ != current_) {
    current_ = pending_;
    if (has_steps()) {
      superseded_ += std::ssize(steps);
      log_ = {.format = log_.format};
      readings_ = 0;
    }
  }
  step.first = starting_ || steps.empty();
  if (!step.first && step.number <= steps.back().number) {
    // Ranks' lines arrive in any order.
    const auto recent = printers == Printers::EveryRank ? steps.begin() + start_ : steps.end() - 1;
    if (std::ranges::binary_search(recent, steps.end(), step.number, {}, &LoggedStep::number)) return;
    step.first = true;
  }
  starting_ = false;
  if (step.first) start_ = std::ssize(steps);
  steps.push_back(step);
}

void Recorder::not_finite(std::string_view figure) {
  if (has_steps() && log_.steps.back().not_finite.empty()) log_.steps.back().not_finite = figure;
}

void Recorder::timer(std::string_view name, Seconds time) {
  constexpr std::size_t kMaxTimers = 128;
  constexpr std::size_t kLongestName = 64;
  if (starting_ || !has_steps() || name.size() > kLongestName) return;
  if (!log_.timers.contains(name) && log_.timers.size() >= kMaxTimers) return;
  log_.timers[printable(name)].push_back(time);
  ++readings_;
}

void Recorder::memory(std::optional<Bytes> TrainingLog::*peak, Bytes reading) {
  log_.*peak = std::max((log_.*peak).value_or(reading), reading);
}

TrainingLog Recorder::finish() {
  if (superseded_ > 0) {
    log_.notes.push_back("left out " + counted(superseded_, "earlier report") + " made under other settings");
  }
  if (unreadable_ > 0) log_.notes.push_back("skipped " + counted(unreadable_, "cut-off or garbled step line"));
  return std::move(log_);
}

}  // namespace caravan::importers::logs
