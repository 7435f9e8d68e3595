#include "monitor/job.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <span>

#include "diagnose/measurement.h"
#include "monitor/learning.h"
#include "monitor/run_files.h"

namespace caravan::monitor {
namespace {

constexpr std::size_t kRecentSteps = 20;
constexpr std::size_t kFewestSteps = 5;
constexpr double kSlowdown = 1.25;
/// Of a step.
constexpr double kStragglerLag = 0.1;
constexpr Range kSteps{0, 1'000'000'001};

using Lines = std::span<const Field>;

std::optional<double> number_in(const Field& field) {
  return field.present() ? std::optional(field.number(-1e30, 1e30)) : std::nullopt;
}

Seconds time_in(const Field& field) { return Seconds(field.number(0, 1e12, 0)); }

std::optional<double> median(Lines lines, std::string_view key) {
  std::vector<double> values;
  for (const Field& line : lines) {
    if (const auto value = number_in(line[key])) values.push_back(*value);
  }
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Seconds longest(Lines lines, std::string_view key) {
  Seconds most;
  for (const Field& line : lines) most = std::max(most, time_in(line[key]));
  return most;
}

void alert(Job& job, importers::Severity severity, importers::AlertKind kind, std::string cause) {
  job.alerts.push_back({severity, kind, "job", std::move(cause), job.source});
}

void add(Job& job, std::optional<importers::Alert> found) {
  if (found) alert(job, found->severity, found->kind, std::move(found->cause));
}

/// JSON has null for a figure that is not finite.
std::vector<importers::LoggedStep> as_logged(Lines lines) {
  constexpr std::pair<std::string_view, std::string_view> kFigures[] = {{"loss", "loss"},
                                                                        {"aux_loss", "balancing loss"},
                                                                        {"grad_norm", "gradient norm"},
                                                                        {"validation_loss", "validation loss"}};
  std::vector<importers::LoggedStep> steps;
  for (const Field& line : lines) {
    const auto* const bad = std::ranges::find_if(kFigures, [&](const auto& one) { return line[one.first].is_null(); });
    steps.push_back({.number = line["step"].integer(kSteps),
                     .loss = number_in(line["loss"]).value_or(0),
                     .not_finite = bad == std::end(kFigures) ? "" : bad->second});
  }
  return steps;
}

/// Some rank is the slowest in every step. A straggler is so in three steps of four, and by enough to matter.
void find_straggler(Lines recent, Job& job) {
  std::map<std::int64_t, std::vector<Field>> by_rank;
  for (const Field& line : recent) {
    if (line["slowest_rank"].present()) by_rank[line["slowest_rank"].integer(kSteps)].push_back(line);
  }
  const Seconds step = job.step_time.value_or(Seconds());
  for (const auto& [rank, lines] : by_rank) {
    const Seconds lag(median(lines, "slowest_rank_lag_s").value_or(0));
    if (lines.size() < kFewestSteps || 4 * lines.size() < 3 * recent.size() || lag <= kStragglerLag * step) continue;
    job.straggler = {static_cast<int>(rank), lag};
    const double imbalance = median(recent, "imbalance").value_or(1);
    alert(job, importers::Severity::Warning, importers::AlertKind::Straggler,
          fmt::format("rank {} was the slowest in {} of the last {} steps, {} behind its peers in a step of {}{}", rank,
                      lines.size(), recent.size(), to_string(lag), to_string(step),
                      imbalance > 1.2
                          ? fmt::format("; the busiest rank's experts have {:.1f} times the mean load", imbalance)
                          : ""));
  }
}

/// Steps with another prediction had another layout or machine, and do not compare.
void find_slowdown(const std::string& metrics, Lines tail, Lines recent, Job& job) {
  const std::int64_t first_recent = recent.front()["step"].integer(kSteps);
  const Seconds now = job.step_time.value_or(Seconds());
  Seconds earlier = now;
  for (std::vector<Field> lines : {read_metrics(metrics, End::Head), std::vector(tail.begin(), tail.end())}) {
    std::erase_if(lines, [&](const Field& line) {
      return line["step"].integer(kSteps) >= first_recent ||
             number_in(line["predicted_step_time_s"]) != number_in(recent.back()["predicted_step_time_s"]);
    });
    const Lines earliest = Lines(lines).first(std::min(lines.size(), kRecentSteps));
    if (earliest.size() >= kFewestSteps)
      earlier = std::min(earlier, Seconds(median(earliest, "step_time_s").value_or(1e30)));
  }
  if (now <= kSlowdown * earlier) return;
  alert(job, importers::Severity::Warning, importers::AlertKind::Slowdown,
        fmt::format("a step takes {}, where it took {}", to_string(now), to_string(earlier)));
}

void read_steps(const std::string& metrics, Lines tail, std::int64_t first_step, Job& job) {
  if (tail.empty()) return;
  job.step = tail.back()["step"].integer(kSteps);
  job.loss = number_in(tail.back()["loss"]);
  add(job, find_not_finite(as_logged(tail)));
  // The first step of a start warms up.
  Lines recent = tail.last(std::min(tail.size(), kRecentSteps));
  while (job.step >= first_step && recent.size() > 1 && recent.front()["step"].integer(kSteps) <= first_step)
    recent = recent.subspan(1);
  if (const auto time = median(recent, "step_time_s")) job.step_time = Seconds(*time);
  if (const auto time = median(recent, "predicted_step_time_s")) job.predicted_step_time = Seconds(*time);
  job.tokens_per_s = median(recent, "tokens_per_s");
  job.mfu = median(recent, "mfu");
  find_straggler(recent, job);
  if (recent.size() >= kFewestSteps) find_slowdown(metrics, tail, recent, job);
}

bool is_failure(const Field& start) {
  const std::string ending = start["ending"].text("");
  return ending == "failed" || ending == "lost" || ending == "diverged" || ending == "spiked";
}

Reliability account(Lines starts, Seconds last_sign, Seconds step_time) {
  Reliability sums;
  Seconds running;
  Seconds node_time;
  Seconds recovering;
  int recoveries = 0;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const Field& start = starts[i];
    const Seconds ended = start["ended_unix_s"].present() ? time_in(start["ended_unix_s"]) : last_sign;
    const Seconds time = std::max(ended - time_in(start["started_unix_s"]), Seconds());
    running += time;
    node_time += time * start["machine"]["nodes"].number(1, 1e9, 1);
    for (const Field& rollback : start["rollbacks"].items())
      sums.lost_steps += rollback["from_step"].integer(kSteps) - rollback["to_step"].integer(kSteps);
    if (is_failure(start)) ++sums.failures;
    if (i + 1 == starts.size() || (!is_failure(start) && start["ending"].text("") != "stopped")) continue;
    const Field& next = starts[i + 1];
    const Seconds gap = std::max(time_in(next["ready_unix_s"]) - ended, Seconds());
    const std::int64_t lost =
        std::max<std::int64_t>(start["last_step"].integer(kSteps) - next["first_step"].integer(kSteps) + 1, 0);
    sums.downtime += gap;
    sums.lost_steps += lost;
    if (!is_failure(start)) continue;
    recovering += gap + static_cast<double>(lost) * step_time;
    ++recoveries;
  }
  const auto failures = static_cast<double>(sums.failures);
  if (node_time >= Seconds(1e-9)) sums.failures_per_1000_node_days = failures * (Seconds(1000 * 86400.0) / node_time);
  if (failures > 0) sums.mtbf = running / failures;
  if (recoveries > 0) sums.recovery_time = recovering / recoveries;
  return sums;
}

void judge_starts(Lines starts, Seconds now, Job& job) {
  const Field& last = starts.back();
  if (is_failure(last)) {
    alert(
        job, importers::Severity::Critical, importers::AlertKind::Failures,
        fmt::format("it ended as {} after step {}: {}", job.state, job.step, last["cause"].text("no cause is given")));
  }
  const auto lately = std::ranges::count_if(starts, [&](const Field& start) {
    return is_failure(start) && now - time_in(start["ended_unix_s"]) < Seconds(3600);
  });
  if (lately >= 3)
    alert(job, importers::Severity::Warning, importers::AlertKind::Failures,
          fmt::format("it failed {} times in an hour", lately));
}

void read_saves(Lines saves, Job& job) {
  for (const Field& save : saves) {
    if (!save["failure"].present()) job.saved_step = save["step"].integer(kSteps);
  }
  if (saves.empty() || !saves.back()["failure"].present()) return;
  alert(job, importers::Severity::Warning, importers::AlertKind::Failures,
        "the last checkpoint was not saved: " + saves.back()["failure"].text());
}

Seconds changed_at(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return {};
  return Seconds(static_cast<double>(status.st_mtim.tv_sec) + 1e-9 * static_cast<double>(status.st_mtim.tv_nsec));
}

}  // namespace

Job read_run_folder(const std::string& folder, const JobLimits& limits, Seconds now) {
  const std::filesystem::path root(folder);
  const std::string metrics = root / "metrics.jsonl";
  const std::vector<Field> starts = read_starts(root / "run.json");
  if (starts.empty() && !is_there(metrics))
    throw InputError("{} has neither run.json nor metrics.jsonl, so it is not the --out of a run", folder);
  const std::vector<Field> tail = read_metrics(metrics, End::Tail);
  const std::vector<Field> saves = read_save_lines(root / "saves.jsonl");

  Job job;
  job.source = folder;
  const std::int64_t first_step = starts.empty() ? 1 : starts.back()["first_step"].integer(kSteps);
  read_steps(metrics, tail, first_step, job);
  read_saves(saves, job);
  const bool records_spikes = !starts.empty() && starts.back()["unrecovered_spikes"].present();
  add(job, records_spikes ? recorded_spike(starts.back()) : find_spike(as_logged(tail)));
  if (const std::string loads = root / "expert_loads.csv"; is_there(loads)) add(job, find_collapse(loads));
  if (starts.empty()) return job;

  const Field& last = starts.back();
  const Seconds last_sign = std::max(changed_at(metrics), time_in(last["ready_unix_s"]));
  const Seconds step_time = job.step_time.value_or(Seconds());
  const bool starting = job.step < first_step;
  job.ended = last["ending"].present();
  job.state = last["ending"].text(starting ? "starting" : "running");
  if (const Field steps = last["settings"]["steps"]; steps.present()) job.steps = steps.integer(kSteps);
  job.restarts = std::ssize(starts) - 1;
  job.reliability = account(starts, last_sign, step_time);
  judge_starts(starts, now, job);
  if (job.ended) return job;

  const Seconds silence = std::max(now - last_sign, Seconds());
  const Seconds pauses = longest(tail, "evaluation_time_s") + longest(saves, "stall_s");
  job.since_last_step = silence;
  if (silence > limits.stall_after.value_or(std::max(10 * step_time + 2 * pauses, Seconds(starting ? 600 : 60)))) {
    job.state = "stalled";
    alert(job, importers::Severity::Critical, importers::AlertKind::Stalled,
          fmt::format("no step for {} since step {}; it hangs, or was killed", to_string(silence), job.step));
  }
  return job;
}

Job read_job_log(const std::string& path) {
  const importers::TrainingLog log = importers::read_training_log(path);
  Job job;
  job.source = path;
  job.step = log.steps.back().number;
  if (const double mfu = log.steps.back().mfu; mfu > 0) job.mfu = mfu;
  if (const importers::LoggedStep& last = log.steps.back(); last.loss > 0) job.loss = last.loss;
  add(job, find_not_finite(log.steps));
  add(job, find_spike(log.steps));
  const std::optional<diagnose::Measurement> measured = diagnose::measure(log, std::nullopt);
  if (!measured) return job;
  job.step_time = measured->step_time;
  job.mfu = measured->logged_mfu;
  job.restarts = measured->restarts;
  if (log.tokens_per_step) job.tokens_per_s = *log.tokens_per_step / measured->step_time.value();
  if (1 + measured->drift > kSlowdown) {
    alert(job, importers::Severity::Warning, importers::AlertKind::Slowdown,
          fmt::format("the last third of its steps take {:.0f}% longer than the first", 100 * measured->drift));
  }
  return job;
}

}  // namespace caravan::monitor
