#include "recommend/commands.h"

#include "base/math.h"
#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "framework/rules.h"
#include "launch/advice.h"
#include "launch/launchable.h"
#include "learn/experience.h"
#include "plan/plan_file.h"
#include "plan/trace.h"
#include "recommend/choice.h"
#include "recommend/from_launch.h"
#include "search/pick.h"

namespace caravan::recommend {
namespace {

using estimate::Problem;
using layout::Layout;
using plan::Answer;
using plan::Estimate;
using plan::ProblemRequest;
using plan::Ranking;

void list_from(Settings& settings, Request& request) {
  settings.edit("MODEL").required(false);
  settings.group("Job");
  settings
      .add("--from", request.from, "LAUNCH",
           "Your Megatron-LM script, torchtitan config, DeepSpeed JSON or TRL arguments; typed flags win")
      .input();
  learn::list_measured(settings, request.measured);
}

void list_outputs(Settings& settings, Request& request) {
  plan::list_plan_file(settings, request.plan_file);
  request.output.list_json(settings);
  request.output.list_csv(settings, "plan");
  settings.group("Reports");
  request.output.list_html(settings, "Write a self-contained page with charts");
  settings.add("--trace", request.trace, "FILE", "Write the predicted step as a trace for Perfetto")
      .output(plan::kTraceFile);
}

/// The job is spelt out, because its defaults depend on each other.
std::vector<std::string> problem_words(const Request& asked, const Problem& problem) {
  ProblemRequest request = *asked.problem;
  const layout::Job& job = problem.job;
  if (!request.software.framework && problem.software.framework.name != "generic")
    request.software.framework = problem.software.framework.name;
  request.nodes.reset();
  request.gpus = job.gpus;
  request.seq = job.seq;
  request.global_batch = job.global_batch;
  ProblemRequest defaults;
  const Settings unset(defaults);
  std::vector<std::string> words;
  if (asked.from) words = {"--from", *asked.from};
  if (asked.measured) words.insert(words.end(), {"--measured", *asked.measured});
  for (const Setting& setting : Settings(request)) {
    if (setting.is_given() || setting.value() != unset.find(setting.name)->value())
      std::ranges::copy(setting.words(), std::back_inserter(words));
  }
  return words;
}

/// Says whether the best plan can be launched, and writes the files that were asked for.
void finish(const Request& request, const model::Config& config, Answer& answer) {
  answer.launch_refusal = launch::launch_refusal(config, answer.problem, answer.best());
  if (request.plan_file) write_text(*request.plan_file, plan::plan_file_text(config, answer.problem, answer.best()));
  if (!request.trace) return;
  const plan::Trace trace = plan::plan_trace(answer.problem, answer.best());
  write_text(*request.trace, trace.json);
  if (!trace.cut.empty()) complain("the trace is " + trace.cut);
}

Layout layout_of(const Problem& problem, const layout::LayoutChoices& choices) {
  return completed(choices, problem.software.framework.rules.zero_stages.front());
}

estimate::Plan estimate_layout(const Problem& problem, const layout::LayoutChoices& choices) {
  const Layout layout = layout_of(problem, choices);
  framework::Rulebook(problem.job, problem.model, problem.software.framework).require_legal(layout);
  return estimate::Estimator(problem).estimate(layout);
}

/// A default batch gives each of the layout's data-parallel ranks whole micro-batches.
Problem problem_for_layout(const ProblemRequest& request, const model::Config& config,
                           const layout::LayoutChoices& choices, const std::optional<std::string>& measured) {
  Problem problem = make_problem(request, model::read_model(config));
  if (const auto experience = learn::read_experience(measured, request)) experience->teach(problem);
  const std::int64_t unit = std::int64_t{std::max(choices->dp(problem.job), 1)} * choices->micro_batch;
  if (!request.global_batch && unit <= layout::kMaxGlobalBatch / 2)
    problem.job.global_batch = round_up(problem.job.global_batch, static_cast<int>(unit));
  return problem;
}

/// The job as its launch has it, in the form that a plan of the same job has.
std::pair<Problem, estimate::Plan> estimate_launched(const LaunchedJob& job,
                                                     const std::optional<std::string>& measured) {
  Problem problem = problem_for_layout(*job.problem, job.config, job.layout, measured);
  layout::LayoutChoices choices = job.layout;
  if (choices->shard_degree == choices->dp(problem.job)) choices.clear(&Layout::shard_degree);
  estimate::Plan plan = estimate_layout(problem, choices);
  problem.software = estimate::without_idle_settings(problem, plan.layout);
  return {std::move(problem), std::move(plan)};
}

Estimate answer_estimate(const EstimateRequest& request, const model::Config& config, const Problem& problem,
                         const estimate::Plan& plan) {
  const auto terms = choose_terms(request.run, problem);
  Estimate answer(problem, {plan});
  answer.terms = terms;
  answer.fixed = fixed_to(plan.layout);
  answer.problem_words =
      request.saved_plan ? std::vector<std::string>{"--plan", *request.saved_plan} : problem_words(request, problem);
  finish(request, config, answer);
  return answer;
}

Ranking answer_plan(const PlanRequest& request, const model::Config& config) {
  Choice choice = choose(request, config);
  const auto terms = choose_terms(request.run, choice.problem);
  Ranking ranking(std::move(choice.problem), std::move(choice.plans), choice.fixed,
                  request.what_if ? search::Effort::Search : search::Effort::Nearby);
  if (request.versus) {
    Problem any = ranking.problem;
    any.limits.launch = nullptr;
    ranking.explanation.versus = search::attempt(any, request.versus->choices);
  }
  ranking.explanation.best_measured = search::measured_alternative(ranking.problem, choice.fixed, ranking.best());
  ranking.terms = terms;
  ranking.problem_words = problem_words(request, ranking.problem);
  ranking.scaling = std::move(choice.scaling);
  ranking.is_fewest = choice.is_fewest;
  ranking.contenders = std::move(choice.contenders);
  finish(request, config, ranking);
  return ranking;
}

bool has_typed_software(const Partial<ProblemRequest>& typed) {
  return !typed->software.settings.empty() || typed->software.framework || !typed->software.mtp;
}

/// Whether to change from one plan to the other would be for nothing.
bool is_as_good(const estimate::Plan& own, const estimate::Plan& best) {
  return own.job.seq == best.job.seq && own.job.global_batch == best.job.global_batch && own.fits() &&
         own.headroom >= best.kept_free && own.step_time <= best.step_time * (1 + search::kTieFloor);
}

/// The launch gives the job and the software, and its own layout is what the best one is set beside.
Ranking plan_from_launch(PlanRequest request) {
  if ((request.gpus && request.gpus->high) || (request.nodes && request.nodes->high))
    throw InputError("--from takes one size, not a range");
  Partial<ProblemRequest> typed = request.problem;
  if (request.gpus) typed.set(&ProblemRequest::gpus, request.gpus->low);
  if (request.nodes) typed.set(&ProblemRequest::nodes, request.nodes->low);
  const LaunchedJob job = read_job(request.from.value(), typed, {});
  request.problem = job.problem;
  plan::forget_what_suits_one_layout(Settings(request.problem));
  if (job.problem->gpus) request.gpus = {*job.problem->gpus};
  Ranking ranking = answer_plan(request, job.config);

  plan::GivenLaunch& given = ranking.given.emplace(job.given);
  const launch::Planned best{ranking.problem, ranking.best()};
  const LaunchedJob written = read_job_as_written(*request.from, typed);
  const bool is_same = ranking.problem.software.framework.base == written.problem->software.framework;
  const launch::Dialect dialect = is_same ? job.dialect : launch::Dialect();
  try {
    const auto [problem, plan] = estimate_launched(written, request.measured);
    given.plan = plan;
    const bool asks_for_more = !request.layout.empty() || has_typed_software(typed) || !written.given.unread.empty();
    if (asks_for_more || !is_as_good(plan, ranking.best()))
      given.changes =
          changes_between(is_same ? std::optional(launch::Planned{problem, plan}) : std::nullopt, best, dialect);
  } catch (const InputError& refusal) {
    complain(fmt::format("the launch cannot run as it is: {}", refusal.what()));
    given.changes = launch::changes_between(std::nullopt, best, dialect);
  }
  given.faster = faster_settings(best, dialect);
  return ranking;
}

}  // namespace

void list_settings(Settings& settings, EstimateRequest& request) {
  settings.include(request.problem);
  list_from(settings, request);
  settings.edit("--cluster").required(false);
  settings.add("--plan", request.saved_plan, "PLAN.json", "A saved plan; any layout flag replaces its whole layout")
      .input();
  settings.settle_by("--plan");
  list_choices(settings, request.layout, "degrees left out are 1");
  settings.include(request.run);
  settings.group("Output");
  list_outputs(settings, request);
  settings.edit("--output").settled_by("--plan");
}

Estimate run_estimate(const EstimateRequest& request) {
  if (request.saved_plan) {
    const plan::PlanFile saved = plan::read_plan_file(*request.saved_plan);
    return answer_estimate(request, saved.config, saved.problem,
                           request.layout.empty() ? saved.reproduce() : estimate_layout(saved.problem, request.layout));
  }
  if (!request.problem->model && !request.from)
    throw InputError("MODEL is required, unless --plan names a plan file or --from a launch; see --help");
  if (!request.problem->cluster) throw InputError("--cluster is required, unless --plan names a plan file; see --help");
  if (request.from) {
    const LaunchedJob job = read_job(*request.from, request.problem, request.layout);
    if (!job.layout.has(&Layout::micro_batch) && job.given.unread.empty())
      throw InputError("{} does not say all of the job; give --micro-batch", quote(*request.from));
    const auto [problem, plan] = estimate_launched(job, request.measured);
    Estimate answer = answer_estimate(request, job.config, problem, plan);
    answer.given = job.given;
    answer.given->faster = launch::faster_settings({problem, plan}, job.dialect);
    return answer;
  }
  const model::Config config = model::find_config(*request.problem->model);
  const Problem problem = problem_for_layout(*request.problem, config, request.layout, request.measured);
  return answer_estimate(request, config, problem, estimate_layout(problem, request.layout));
}

Sizes Sizes::parse(std::string_view text, std::string_view what) {
  const auto count = [&](std::string_view end) {
    return static_cast<int>(parse_count(end, what, 1, cluster::kMaxGpus));
  };
  const std::size_t dots = text.find("..");
  if (dots == std::string_view::npos) return {count(text)};
  const std::string_view last = text.substr(dots + 2);
  if (dots == 0 || last.empty() || last.starts_with('.') || last.find("..") != std::string_view::npos)
    throw InputError("{} is {}, but a range is two counts, such as 64..4096", what, quote(text));
  const Sizes range{count(text.substr(0, dots)), count(last)};
  if (range.low > range.high) throw InputError("{} is {}, but a range must start at its low end", what, quote(text));
  return range;
}

std::string Sizes::text() const { return high ? fmt::format("{}..{}", low, *high) : std::to_string(low); }

LayoutFlags LayoutFlags::parse(std::string_view text, std::string_view what) {
  try {
    LayoutFlags flags;
    Settings(flags.choices).parse_flags(text, "layout");
    if (flags.choices.empty()) throw InputError("name a layout, such as \"--tp 8 --pp 4\"");
    return flags;
  } catch (const InputError& error) {
    throw InputError("in {}: {}", what, error.what());
  }
}

std::string LayoutFlags::text() const {
  layout::LayoutChoices copy = choices;
  return join(Settings(copy).given_words(), " ");
}

void list_settings(Settings& settings, PlanRequest& request) {
  settings.include(request.problem);
  settings.edit("--gpus")
      .bind(request.gpus)
      .help("GPUs in the job, or a range such as 64..4096")
      .by_default("the fewest that fit");
  settings.edit("--nodes").bind(request.nodes);
  settings.edit("--framework").by_default("the fastest that can launch the job; caravan on a CPU");
  list_from(settings, request);
  plan::list_headroom(settings, request.headroom);
  list_choices(settings, request.layout, "flags left out are searched");
  settings.include(request.run);
  settings.group("Explanation");
  settings.add("--versus", request.versus, "FLAGS", "Say why a layout loses or cannot run, such as \"--tp 8 --pp 4\"")
      .holding_flags();
  settings.add("--what-if", request.what_if, "", "Search again for each faster link and for more memory");
  settings.group("Output");
  settings.add("--top", request.top, "K", "How many plans to show").range(1, 100'000);
  settings.add("--exhaustive", request.exhaustive, "", "Estimate every layout; slower, with the same answer");
  list_outputs(settings, request);
}

Ranking run_plan(const PlanRequest& request) {
  if (request.from) return plan_from_launch(request);
  if (!request.problem->model) throw InputError("MODEL is required, unless --from names a launch; see --help");
  return answer_plan(request, model::find_config(*request.problem->model));
}

}  // namespace caravan::recommend
