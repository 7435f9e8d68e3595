#include "plan/commands.h"

#include <numeric>

#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "framework/rules.h"
#include "plan/plan_file.h"
#include "plan/trace.h"
#include "search/remedies.h"
#include "search/search.h"

namespace caravan::plan {
namespace {

using estimate::Problem;
using layout::Layout;

void list_outputs(Settings& settings, Request& request) {
  list_plan_file(settings, request.plan_file);
  request.output.list_json(settings);
  request.output.list_csv(settings, "plan");
  settings.group("Reports");
  request.output.list_html(settings, "Write a self-contained page with charts");
  settings.add("--trace", request.trace, "FILE", "Write the predicted step as a trace for Perfetto").output(kTraceFile);
}

/// The job is spelt out, because its defaults depend on each other.
std::vector<std::string> problem_words(ProblemRequest request, const layout::Job& job) {
  request.nodes.reset();
  request.gpus = job.gpus;
  request.seq = job.seq;
  request.global_batch = job.global_batch;
  ProblemRequest defaults;
  const Settings unset(defaults);
  std::vector<std::string> words;
  for (const Setting& setting : Settings(request)) {
    if (setting.is_given() || setting.value() != unset.find(setting.name)->value())
      std::ranges::copy(setting.words(), std::back_inserter(words));
  }
  return words;
}

void write_files(const Request& request, const model::Config& config, const Answer& answer) {
  if (request.plan_file) write_text(*request.plan_file, plan_file_text(config, answer.problem, answer.best()));
  if (!request.trace) return;
  const Trace trace = plan_trace(answer.problem, answer.best());
  write_text(*request.trace, trace.json);
  if (!trace.cut.empty()) complain("the trace is " + trace.cut);
}

estimate::Plan estimate_layout(const Problem& problem, const layout::LayoutChoices& choices) {
  const framework::Framework& framework = problem.software.framework;
  const Layout layout = completed(choices, framework.rules.zero_stages.front());
  framework::Rulebook(problem.job, problem.model, framework).require_legal(layout);
  return estimate::Estimator(problem).estimate(layout);
}

Estimate answer_estimate(const EstimateRequest& request, const model::Config& config, const Problem& problem,
                         const estimate::Plan& plan) {
  const auto terms = choose_terms(request.run, problem);
  Estimate answer(problem, {plan});
  answer.terms = terms;
  answer.fixed = fixed_to(plan.layout);
  answer.problem_words = request.saved_plan ? std::vector<std::string>{"--plan", *request.saved_plan}
                                            : problem_words(*request.problem, problem.job);
  write_files(request, config, answer);
  return answer;
}

/// The sizes of a range in GPUs: its low end, doubled while it is below the high end, and that. Empty without a range.
std::vector<int> sizes_in_range(const PlanRequest& request, const cluster::Cluster& cluster) {
  if (!(request.gpus && request.gpus->high) && !(request.nodes && request.nodes->high)) return {};
  if (request.gpus && request.nodes) throw InputError("give a range with either --gpus or --nodes, not both");
  const auto in_gpus = [&](int count) {
    return request.gpus ? choose_gpus(count, std::nullopt, cluster) : choose_gpus(std::nullopt, count, cluster);
  };
  const Sizes range = request.gpus ? *request.gpus : *request.nodes;
  const int low = in_gpus(range.low);
  const int high = in_gpus(*range.high);
  std::vector<int> sizes;
  for (int gpus = low; gpus < high; gpus *= 2) sizes.push_back(gpus);
  sizes.push_back(high);
  return sizes;
}

/// What the default batch of a range is a multiple of: every size, unless an odd high end would inflate it.
int batch_multiple(const std::vector<int>& sizes) {
  if (sizes.size() == 1) return sizes.front();
  const int doubled = sizes[sizes.size() - 2];
  const std::int64_t all = std::lcm<std::int64_t>(doubled, sizes.back());
  return all <= std::int64_t{4} * sizes.back() ? static_cast<int>(all) : doubled;
}

/// The job at the one size whose plans are ranked.
struct SizedJob {
  Problem problem;
  layout::LayoutChoices fixed;
  std::vector<search::ScalePoint> scaling;
  bool is_fewest = false;
};

SizedJob choose_size(const PlanRequest& request, model::Model model) {
  const cluster::Cluster cluster = cluster::load_cluster(request.problem->cluster.value());
  const std::vector<int> sizes = sizes_in_range(request, cluster);
  const bool is_fewest = !request.gpus && !request.nodes && !is_one_machine(cluster);
  const auto count = [](const std::optional<Sizes>& size) { return size ? std::optional(size->low) : std::nullopt; };
  const int gpus = is_fewest       ? 1
                   : sizes.empty() ? choose_gpus(count(request.gpus), count(request.nodes), cluster)
                                   : batch_multiple(sizes);

  SizedJob sized{make_problem(*request.problem, std::move(model), cluster, gpus), request.layout, {}, is_fewest};
  if (is_fewest) {
    sized.fixed.fill(&Layout::offload, layout::Offload::None);
    const auto batch = request.problem->global_batch ? search::Batch::Fixed : search::Batch::RoundedUpToGpus;
    sized.problem.job = search::smallest_job(sized.problem, sized.fixed, batch);
  } else if (!sizes.empty()) {
    sized.scaling = search::scale(sized.problem, sized.fixed, sizes);
    sized.problem.job.gpus = search::size_to_rank(sized.scaling);
  }
  return sized;
}

}  // namespace

void list_settings(Settings& settings, EstimateRequest& request) {
  settings.include(request.problem);
  settings.edit("MODEL").required(false);
  settings.edit("--cluster").required(false);
  settings.group("Job");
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
    const PlanFile saved = read_plan_file(*request.saved_plan);
    return answer_estimate(request, saved.config, saved.problem,
                           request.layout.empty() ? saved.reproduce() : estimate_layout(saved.problem, request.layout));
  }
  if (!request.problem->model || !request.problem->cluster)
    throw InputError("{} is required, unless --plan names a plan file; see --help",
                     request.problem->model ? "--cluster" : "MODEL");
  const model::Config config = model::find_config(*request.problem->model);
  const Problem problem = make_problem(*request.problem, model::read_model(config));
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
  const model::Config config = model::find_config(request.problem->model.value());
  const auto [problem, fixed, scaling, is_fewest] = choose_size(request, model::read_model(config));
  const auto terms = choose_terms(request.run, problem);
  const auto mode = request.exhaustive ? search::Mode::Exhaustive : search::Mode::Pruned;
  Ranking ranking(problem, search::search(problem, fixed, request.top, mode).plans, fixed,
                  request.what_if ? search::Effort::Search : search::Effort::Nearby);
  if (request.versus) ranking.explanation.versus = search::attempt(problem, request.versus->choices);
  ranking.terms = terms;
  ranking.problem_words = problem_words(*request.problem, problem.job);
  ranking.scaling = scaling;
  ranking.is_fewest = is_fewest;
  write_files(request, config, ranking);
  return ranking;
}

}  // namespace caravan::plan
