#include "learn/experience.h"

#include <algorithm>
#include <set>

#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "framework/rules.h"
#include "model/config.h"
#include "search/pick.h"

namespace caravan::learn {
namespace {

using layout::Layout;
using plan::ProblemRequest;

/// Returns the flags that it took.
std::vector<std::string> complete(ProblemRequest& row, ProblemRequest job) {
  Settings own(row);
  Settings given(job);
  std::vector<std::string> taken;
  const bool has_size = row.gpus || row.nodes;
  for (const char* const flag : {"--cluster", "--gpus", "--nodes", "--seq", "--global-batch", "--framework",
                                 "--precision", "--method", "--released"}) {
    const auto is_set = [&](Setting& setting) {
      return setting.binding.origin != nullptr ? setting.is_given() : setting.value().has_value();
    };
    const bool is_size = std::string_view(flag) == "--gpus" || std::string_view(flag) == "--nodes";
    if (is_set(own.at(flag)) || !is_set(given.at(flag)) || (is_size && has_size)) continue;
    own.at(flag).set(given.at(flag).value(), Origin::Typed);
    taken.emplace_back(flag);
  }
  return taken;
}

/// The flags of the job's software that no run has.
std::vector<std::string> typed_for_job_alone(RunsTable& table, ProblemRequest job) {
  std::set<std::string> flags;
  for (const Setting& setting : Settings(job.software.settings)) {
    if (setting.is_given()) flags.insert(setting.flag());
  }
  for (MeasuredRun& run : table.runs) {
    for (const Setting& setting : Settings(run.settings.problem.software.settings)) {
      if (setting.is_given()) flags.erase(setting.flag());
    }
  }
  return {flags.begin(), flags.end()};
}

void require_job(const ProblemRequest& row) {
  std::vector<std::string> missing;
  if (!row.cluster) missing.emplace_back("cluster");
  if (!row.gpus && !row.nodes && !(row.cluster && plan::is_one_machine(cluster::load_cluster(*row.cluster))))
    missing.emplace_back("gpus");
  if (!row.seq) missing.emplace_back("seq");
  if (!row.global_batch) missing.emplace_back("global_batch");
  if (!missing.empty()) throw InputError("the run's {} must be given, in a column or as a flag", join(missing));
}

bool is_whole(const layout::LayoutChoices& choices) {
  const bool has_chunks = choices.has(&Layout::vpp) || choices.has(&Layout::schedule) || choices->pp == 1;
  return has_chunks && choices.has(&Layout::recompute) &&
         std::ranges::all_of(
             std::array{&Layout::tp, &Layout::cp, &Layout::pp, &Layout::ep, &Layout::micro_batch, &Layout::zero},
             [&](auto count) { return choices.has(count); });
}

Sample described_by(const MeasuredRun& run, const model::Model& model) {
  const ProblemRequest& request = run.settings.problem;
  require_job(request);
  Sample sample{
      run.where, make_problem(request, request.model ? model::load_model(*request.model) : model), {}, run.outcome};
  estimate::Problem& problem = sample.problem;
  const framework::Framework& framework = problem.software.framework;
  layout::LayoutChoices choices = run.settings.layout;
  if (run.has_default_zero) choices.fill(&Layout::zero, framework.rules.zero_stages.front());
  if (problem.model.experts() == 0) choices.fill(&Layout::ep, 1);
  sample.is_guessed = !is_whole(choices);
  estimate::Plan plan;
  if (sample.is_guessed) {
    plan = search::rank_for_launch(problem, choices, 1).plans.front();
  } else {
    const Layout layout = completed(choices, 0);
    framework::Rulebook(problem.job, problem.model, framework).require_legal(layout);
    plan = estimate::Estimator(problem).estimate(layout);
  }
  // A run that would have been far from fitting was sharded, although its table does not say so.
  constexpr double kFarOver = 0.1;
  if (run.has_default_zero && !run.settings.layout.has(&Layout::zero) && run.outcome.oom != true &&
      plan.headroom < -kFarOver * problem.cluster.accelerator.memory) {
    plan = search::rank_for_launch(problem, choices.clear(&Layout::zero), 1).plans.front();
    sample.is_guessed = true;
  }
  sample.layout = plan.layout;
  // What it recomputed must not change with the factors.
  if (plan.layout.recompute == layout::Recompute::Selective && problem.software.recompute_modules.empty())
    problem.software.selective =
        plan.recomputes_feed_forward ? framework::Selective::FeedForward : framework::Selective::CheapParts;
  return sample;
}

}  // namespace

Settings::Row list_measured(Settings& settings, std::optional<std::string>& path) {
  return settings
      .add("--measured", path, "RUNS.csv", "Learn from runs of your own, as diagnose --add-to and tune keep them")
      .input();
}

Sample sample_of(const MeasuredRun& run, const model::Model& model) {
  try {
    return described_by(run, model);
  } catch (const InputError& error) {
    throw InputError("{}: {}", run.where, error.what());
  }
}

Experience::Experience(RunsTable table, const ProblemRequest& job) : table_(std::move(table)) {
  const auto empty = std::erase_if(table_.runs, [](const MeasuredRun& run) { return !run.outcome.is_evidence(); });
  if (empty > 0)
    table_.notes.push_back(counted(static_cast<std::int64_t>(empty), "row") + " without a result taught nothing");
  std::set<std::string> taken;
  for (MeasuredRun& run : table_.runs) {
    for (const std::string& flag : complete(run.settings.problem, job)) taken.insert(flag);
    lacks_framework_ |= !run.settings.problem.software.framework;
    if (!run.settings.problem.model) taken.insert("MODEL");
  }
  if (const std::vector<std::string> flags = typed_for_job_alone(table_, job); !flags.empty())
    table_.notes.push_back("no run names " + join(flags) + ", so they are taken to have the default");
  if (lacks_framework_) taken.insert("--framework");
  if (!taken.empty())
    table_.notes.push_back("where a run does not say, it is taken to have this job's " +
                           join(std::vector(taken.begin(), taken.end())));
}

std::vector<Sample> Experience::samples_for(const model::Model& model, const std::string& framework) const {
  std::vector<Sample> samples;
  for (MeasuredRun run : table_.runs) {
    std::optional<std::string>& own = run.settings.problem.software.framework;
    if (!own) own = framework;
    samples.push_back(sample_of(run, model));
  }
  return samples;
}

const Posterior& Experience::posterior_for(const model::Model& model, const std::string& framework) const {
  const std::lock_guard lock(mutex_);
  const std::string key = lacks_framework_ ? framework : "";
  if (!posteriors_.contains(key)) posteriors_.try_emplace(key, samples_for(model, framework));
  return posteriors_.at(key);
}

void Experience::teach(estimate::Problem& problem) const {
  estimate::Lessons lessons = posterior_for(problem.model, problem.software.framework.name).lessons_for(problem);
  lessons.notes.insert(lessons.notes.end(), table_.notes.begin(), table_.notes.end());
  learn::teach(problem, std::move(lessons));
}

std::shared_ptr<const Experience> read_experience(const std::optional<std::string>& path, const ProblemRequest& job) {
  if (!path) return nullptr;
  RunsTable table = read_runs(*path);
  if (std::ranges::none_of(table.runs, [](const MeasuredRun& run) { return run.outcome.is_evidence(); }))
    throw InputError("{} has no run with a step time, a peak of memory or an oom", quote(*path));
  return std::make_shared<const Experience>(std::move(table), job);
}

}  // namespace caravan::learn
