#include "tune/tuner.h"

#include <algorithm>

#include "base/files.h"
#include "base/progress.h"
#include "base/spelling.h"
#include "base/subprocess.h"
#include "learn/experience.h"
#include "learn/kinship.h"
#include "plan/plan_file.h"
#include "tune/folder.h"
#include "tune/process.h"

namespace caravan::tune {
namespace {

namespace fs = std::filesystem;
using estimate::Problem;

/// A trial that is expected to save less of a step than this is not run.
constexpr double kLeastGain = 0.003;
/// If so many fail in a row, the fault is not in their layouts.
constexpr int kMostFailures = 3;

/// How many trials at the end of a list failed for a cause that they have in common, and so say nothing of their
/// layouts.
template <typename Trials, typename HasFailed>
std::ptrdiff_t common_failures(const Trials& trials, HasFailed has_failed) {
  const std::ptrdiff_t count = std::find_if_not(trials.rbegin(), trials.rend(), has_failed) - trials.rbegin();
  return count >= kMostFailures || count == std::ssize(trials) ? count : 0;
}

bool has_failed(const Trial& trial) {
  return trial.result.status == Status::Crashed || trial.result.status == Status::Hung;
}

class Tuner {
 public:
  Tuner(Request request, const model::Config& config, const Problem& problem)
      : request_(std::move(request)),
        config_(config),
        problem_(problem),
        chooser_(problem, request_.layout, request_.headroom),
        folder_(request_.out),
        tuning_{.runs_file = folder_.runs(), .plan_file = folder_.plan_file()} {}

  Tuning run() {
    const ProgressNote note("tuning");
    learn_from_table();
    resume();
    std::optional<Candidate> next = chooser_.next();
    tuning_.bill = {std::max(0, request_.trials - count()),
                    {},
                    {},
                    problem_.job.gpus,
                    problem_.cluster.accelerator.noun(),
                    request_.usd_per_hour};
    if (next && tuning_.bill.trials > 0) prepare(next->plan);
    if (request_.shortlist) {
      save_best();
      write_shortlist(std::move(next));
    } else {
      tuning_.ending = run_trials(std::move(next));
      save_best();
    }
    std::ranges::sort(tuning_.trials, {}, &Trial::number);
    return std::move(tuning_);
  }

 private:
  int count() const { return static_cast<int>(tuning_.trials.size()); }

  bool has(int number) const { return std::ranges::count(tuning_.trials, number, &Trial::number) > 0; }

  int free_number() const {
    int number = 1;
    while (has(number)) ++number;
    return number;
  }

  void learn_from_table() {
    std::error_code ignored;
    if (request_.measured && fs::equivalent(*request_.measured, folder_.runs(), ignored)) return;
    plan::ProblemRequest job = *request_.problem;
    job.gpus = problem_.job.gpus;
    if (const auto experience = learn::read_experience(request_.measured, job)) {
      for (learn::Sample& sample : experience->samples_for(problem_.model, problem_.software.framework.name))
        chooser_.observe(std::move(sample));
    }
  }

  void require_same_job(const Problem& other) const {
    const learn::Kinship kinship(problem_, other);
    const auto facts = [](const Problem& each) {
      return std::tie(each.job.gpus, each.job.seq, each.job.global_batch, each.cluster.name, each.software.precision,
                      each.software.method);
    };
    if (kinship.same_model && kinship.same_framework && facts(problem_) == facts(other)) return;
    throw InputError("{} holds the trials of another job; name another --out, and give their runs.csv as --measured",
                     quote(request_.out));
  }

  /// Takes up the table's trials, and those that have ended or been submitted since it was written.
  void resume() {
    std::vector<learn::MeasuredRun> runs;
    if (fs::exists(folder_.runs())) runs = learn::read_runs(folder_.runs()).runs;
    const auto is_failure = [](const learn::MeasuredRun& run) {
      return !run.trial.empty() && !run.outcome.is_evidence();
    };
    const auto forgotten = runs.end() - (request_.shortlist ? 0 : common_failures(runs, is_failure));
    const std::vector<int> numbers = folder_.trial_numbers();
    for (const int number : numbers) {
      const TrialFolder trial(folder_.path(), number);
      if (trial.is_running() || (request_.shortlist && fs::exists(trial.job_file()) && is_in_queue(trial.job_file())))
        throw InputError("trial {} in {} has not ended; ask again when it has", number, quote(request_.out));
    }
    const auto has_begun = [&](int number) {
      const TrialFolder trial(folder_.path(), number);
      return trial.was_run_by_hand() || fs::exists(trial.job_file());
    };
    folder_.hold_to(typed_flags(), forgotten != runs.begin() || std::ranges::any_of(numbers, has_begun));
    for (auto run = runs.begin(); run != forgotten; ++run) take_up(*run, std::nullopt);
    if (forgotten != runs.end()) learn::remove_rows(folder_.runs(), {forgotten, runs.end()});
    for (const int number : numbers) {
      if (!has(number)) collect(number);
    }
  }

  /// Of a trial that has a folder but no row.
  void collect(int number) {
    const TrialFolder trial(folder_.path(), number);
    const bool is_submitted = fs::exists(trial.job_file());
    if (!fs::exists(trial.plan_file()) || (!is_submitted && !fs::exists(trial.output()))) return trial.give_way();
    require_same_job(plan::read_plan_file(trial.plan_file()).problem);
    if (is_submitted) {
      complain(fmt::format("waiting for the job of trial {}", number));
      record(number, wait(trial, number));
    } else if (const Result result = trial.read(problem_, false);
               result.outcome.is_evidence() || trial.was_run_by_hand()) {
      record(number, result);
    }
  }

  std::string typed_flags() const {
    Partial<framework::Software> software = request_.problem->software.settings;
    layout::LayoutChoices layout = request_.layout;
    Settings settings(software);
    settings.include(layout);
    std::vector<std::string> words = settings.given_words();
    if (!request_.problem->software.mtp) words.emplace_back("--no-mtp");
    return shell_words(words);
  }

  void take_up(const learn::MeasuredRun& run, std::optional<Seconds> predicted) {
    learn::Sample sample = learn::sample_of(run, problem_.model);
    if (run.trial.empty()) return chooser_.observe(std::move(sample));
    require_same_job(sample.problem);
    const auto number = static_cast<int>(parse_count(run.trial, run.where + ": trial", 1, 1 << 20));
    const Result result{parse_name<Status>(run.status, run.where + ": status"), run.outcome};
    list(number, sample, predicted, result);
    const learn::Sample* const leader = chooser_.best();
    const std::string before = leader == nullptr ? "" : leader->where;
    chooser_.observe_trial(std::move(sample));
    if (chooser_.best() != nullptr && chooser_.best()->where != before) tuning_.best_number = number;
  }

  void list(int number, const learn::Sample& sample, std::optional<Seconds> predicted, Result result) {
    const std::optional<framework::Dispatch> dispatch = sample.problem.software.dispatch;
    const std::string_view kind = dispatch && sample.layout.ep > 1 ? name_of(*dispatch) : "";
    tuning_.trials.push_back({number,
                              as_flags(sample.layout) + (kind.empty() ? "" : fmt::format(" --dispatch {}", kind)),
                              describe(sample.layout, problem_.job) + (kind.empty() ? "" : fmt::format(", {}", kind)),
                              predicted, std::move(result), TrialFolder(folder_.path(), number).script()});
  }

  /// What is learnt is what the table holds, so a later start knows the same.
  void record(int number, const Result& result) {
    const TrialFolder trial(folder_.path(), number);
    const plan::PlanFile planned = plan::read_plan_file(trial.plan_file());
    complain(fmt::format("trial {}: {}", number, describe(result)));
    learn::Row row{{"trial", std::to_string(number)}, {"status", std::string(name_of(result.status))}};
    std::ranges::copy(row_of(folder_.runs(), *request_.problem, planned.problem, planned.layout, result.outcome),
                      std::back_inserter(row));
    learn::add_row(folder_.runs(), row);
    trial.claim();
    fs::remove(trial.job_file());
    take_up(learn::read_runs(folder_.runs()).runs.back(), planned.predicted_step_time);
  }

  /// `first` stands for all trials in their time.
  void prepare(const estimate::Plan& first) {
    constexpr Seconds kLongestStart{600};
    constexpr double kSlowest = 5;
    const bool is_gpu = problem_.cluster.accelerator.kind == cluster::DeviceKind::Gpu;
    const Seconds steps = first.step_time * request_.steps;
    limit_ = tuning_.bill.longest = request_.trial_time.value_or(kLongestStart + kSlowest * steps);
    tuning_.bill.expected = std::min(limit_, steps + Seconds(is_gpu ? 120 : 10));
    for (std::string& path : request_.data) {
      // TRL also takes an id, torchtitan a pattern, and the others the stem of a shard.
      const bool is_file =
          problem_.software.framework.base == "caravan" || problem_.software.framework.base == "megatron";
      if (is_file && !fs::exists(path) && !fs::exists(path + ".bin"))
        throw InputError("--data {}: no such file or folder", quote(path));
      if (path.find('/') == std::string::npos ? fs::exists(path) : fs::exists(fs::path(path).parent_path()))
        path = fs::absolute(path);
    }
    if (!request_.data.empty()) return;
    if (problem_.software.framework.base != "megatron") request_.data = {folder_.make_up_data(problem_.job)};
    if (problem_.model.experts() > 0)
      tuning_.notes.emplace_back(
          "the trials read made-up tokens, on which experts' loads differ from real ones; see --data");
  }

  Ending run_trials(std::optional<Candidate> next) {
    for (bool is_first = true;; is_first = false) {
      const std::ptrdiff_t failures = common_failures(tuning_.trials, has_failed);
      if (failures >= kMostFailures || (failures > 0 && !next)) return Ending::Failures;
      if (count() >= request_.trials) return Ending::Trials;
      if (!next) return Ending::Layouts;
      if (chooser_.best() != nullptr && next->gain < kLeastGain) return Ending::Gain;
      const int number = free_number();
      const TrialFolder trial(folder_.path(), number);
      trial.write(request_, config_, next->problem, next->plan, limit_);
      if (is_first) complain(tuning_.bill.text());
      complain(fmt::format("trial {}: {}; predicted {} a step", number, describe(next->plan.layout, problem_.job),
                           to_string(next->plan.step_time)));
      record(number, start(trial, number));
      save_best();
      next = count() < request_.trials ? chooser_.next() : std::nullopt;
    }
  }

  Result start(const TrialFolder& trial, int number) const {
    const ProgressNote note(fmt::format("running trial {}", number));
    trial.claim();
    if (!request_.slurm) return trial.read(problem_, !run_here(trial.script(), limit_));
    if (Subprocess{{"bash", trial.script()}}.run().status != 0) throw RunError("sbatch did not take trial {}", number);
    return wait(trial, number);
  }

  Result wait(const TrialFolder& trial, int number) const {
    const std::string state = wait_for_job(trial.job_file());
    Result result = trial.read(problem_, state == "TIMEOUT");
    if (result.outcome.is_evidence()) return result;
    if (is_among(state, {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"})) {
      trial.claim();
      fs::remove(trial.job_file());
      throw RunError("the job of trial {} ended as {}, which says nothing of its layout; the same command goes on",
                     number, state);
    }
    if (result.cause.empty()) result.cause = "its job ended as " + state;
    return result;
  }

  /// Each is chosen as if those before it had run as predicted, which leaves the most to gain from what differs from
  /// them.
  void write_shortlist(std::optional<Candidate> next) {
    tuning_.bill.trials = 0;
    for (; next && count() < request_.trials; next = count() < request_.trials ? chooser_.next() : std::nullopt) {
      const int number = free_number();
      TrialFolder(folder_.path(), number).write(request_, config_, next->problem, next->plan, limit_);
      learn::Sample sample{"", problem_, next->plan.layout, {.step_time = next->plan.step_time}};
      sample.problem.software.dispatch = next->problem.software.dispatch;
      list(number, sample, next->plan.step_time, {Status::Planned});
      chooser_.observe_trial(std::move(sample));
      ++tuning_.bill.trials;
    }
    tuning_.ending = tuning_.bill.trials > 0      ? Ending::Shortlist
                     : count() >= request_.trials ? Ending::Trials
                                                  : Ending::Layouts;
  }

  void save_best() {
    if (chooser_.best() == nullptr) return;
    const Candidate& best = tuning_.best.emplace(chooser_.predict(*chooser_.best()));
    write_text(folder_.plan_file(), plan::plan_file_text(config_, best.problem, best.plan));
  }

  Request request_;
  const model::Config& config_;
  const Problem& problem_;
  Chooser chooser_;
  Folder folder_;
  Tuning tuning_;
  /// Of each trial.
  Seconds limit_;
};

}  // namespace

Tuning tune(Request request, const model::Config& config, const Problem& problem) {
  return Tuner(std::move(request), config, problem).run();
}

}  // namespace caravan::tune
