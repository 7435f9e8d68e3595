#include "diagnose/measurement.h"

#include <algorithm>
#include <span>

namespace caravan::diagnose {
namespace {

constexpr double kSlow = 1.1;

struct Report {
  const importers::LoggedStep* step;
  Seconds time;
  /// How many steps it is the mean of.
  double span;
};

template <typename T>
T median(std::vector<T> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

template <typename Figure>
auto median_of(std::span<const Report> reports, Figure figure) {
  std::vector<decltype(figure(reports.front()))> values;
  for (const Report& report : reports) values.push_back(figure(report));
  return median(std::move(values));
}

Seconds median_time(std::span<const Report> reports) {
  return median_of(reports, [](const Report& report) { return report.time; });
}

/// `time_of` takes a step and the one before it, which is itself after a start, and gives 0 if it cannot tell.
template <typename TimeOf>
std::vector<Report> reports_of(const std::vector<importers::LoggedStep>& steps, TimeOf time_of) {
  std::vector<Report> reports;
  const importers::LoggedStep* last = nullptr;
  for (const importers::LoggedStep& step : steps) {
    const importers::LoggedStep& before = step.first || last == nullptr ? step : *last;
    const double span = std::max(1.0, static_cast<double>(step.number - before.number));
    if (const Seconds time = time_of(step, before, span); time > Seconds(0)) reports.push_back({&step, time, span});
    last = &step;
  }
  return reports;
}

/// Warm-up is the first report of each start, which holds compilation and set-up, and the slow ones right after it.
std::vector<Report> after_warm_up(const std::vector<Report>& reports) {
  std::vector<Report> later = reports;
  std::erase_if(later, [](const Report& report) { return report.step->first; });
  if (later.empty()) return reports;
  const Seconds limit = kSlow * median_time(later);
  std::vector<Report> steady;
  bool warming = true;
  for (const Report& report : reports) {
    warming = report.step->first || (warming && report.time > limit);
    if (!warming) steady.push_back(report);
  }
  return steady;
}

Spikes find_spikes(const std::vector<Report>& steady, Seconds typical) {
  Seconds total;
  Seconds excess;
  std::vector<std::int64_t> numbers;
  for (const auto& [step, time, span] : steady) {
    total += span * time;
    if (time < kSlow * typical) continue;
    excess += span * (time - typical);
    numbers.push_back(step->number);
  }
  Spikes spikes{.count = std::ssize(numbers), .lost = excess / total};
  if (numbers.size() < 3) return spikes;
  const std::int64_t gap = numbers[1] - numbers[0];
  const bool regular =
      std::ranges::adjacent_find(numbers, [&](auto a, auto b) { return b - a != gap; }) == numbers.end();
  if (regular && static_cast<double>(gap) > steady.front().span) spikes.period = gap;
  return spikes;
}

/// Timers that most reports lack are not part of a step: saving, loading, evaluation.
std::vector<Timer> step_timers(const importers::TrainingLog& log) {
  std::vector<Timer> timers;
  for (const auto& [name, readings] : log.timers) {
    if (2 * readings.size() > log.steps.size()) timers.push_back({name, median(readings)});
  }
  std::ranges::stable_sort(timers, std::greater(), &Timer::time);
  return timers;
}

Measurement summarize(const importers::TrainingLog& log, const std::vector<Report>& reports, std::string basis) {
  const std::vector<Report> steady = after_warm_up(reports);
  Measurement result{.step_time = median_time(steady), .basis = std::move(basis), .reports = std::ssize(steady)};
  result.warm_up = std::ssize(log.steps) - result.reports;
  result.restarts = std::ranges::count(log.steps, true, &importers::LoggedStep::first) - 1;
  result.spikes = find_spikes(steady, result.step_time);
  if (const std::size_t third = steady.size() / 3; third >= 5) {
    result.drift = median_time(std::span(steady).last(third)) / median_time(std::span(steady).first(third)) - 1;
  }
  const FlopRate rate = median_of(steady, [](const Report& report) { return report.step->flop_rate; });
  if (rate > FlopRate(0)) result.logged_flop_rate = rate;
  const double mfu = median_of(steady, [](const Report& report) { return report.step->mfu; });
  if (mfu > 0) result.logged_mfu = mfu;
  result.timers = step_timers(log);
  result.peak_allocated = log.peak_allocated;
  result.peak_reserved = log.peak_reserved;
  return result;
}

}  // namespace

std::optional<Measurement> measure(const importers::TrainingLog& log, const std::optional<layout::Job>& job) {
  const auto stated = reports_of(log.steps, [](const auto& step, const auto&, double) { return step.time; });
  if (!stated.empty()) return summarize(log, stated, "the logged step times");
  if (log.mean_step_time)
    return Measurement{.step_time = *log.mean_step_time, .basis = "the run's total time", .reports = 1};

  const auto clocked = reports_of(log.steps, [](const auto& step, const auto& before, double span) {
    return before.clock > Seconds(0) ? (step.clock - before.clock) / span : Seconds(0);
  });
  if (!job || log.steps.front().tokens_per_gpu_s == 0)
    return clocked.empty() ? std::nullopt : std::optional(summarize(log, clocked, "the lines' timestamps"));

  const double tokens = static_cast<double>(job->tokens_per_step()) / job->gpus;
  const auto rated = reports_of(
      log.steps, [&](const auto& step, const auto&, double) { return Seconds(tokens / step.tokens_per_gpu_s); });
  Measurement result = summarize(log, rated, "the logged tokens per second");
  if (!clocked.empty()) result.clock_step_time = median_time(after_warm_up(clocked));
  return result;
}

}  // namespace caravan::diagnose
