#include <numeric>

#include "cli/commands.h"
#include "cli/plan_file.h"
#include "cli/planning_options.h"
#include "cli/report_files.h"
#include "cli/run_options.h"
#include "cluster/cluster_file.h"
#include "cost/goodput/goodput_report.h"
#include "model/config.h"
#include "plan/findings.h"
#include "plan/plan_json.h"
#include "plan/plan_text.h"
#include "plan/scaling_report.h"
#include "search/fewest.h"

namespace caravan::cli {
namespace {

/// The job at the one size whose plans are ranked.
struct SizedJob {
  estimate::Problem problem;
  layout::LayoutChoices fixed;
  /// For a range of sizes.
  std::vector<search::ScalePoint> scaling;
  /// No size was given, so it is the smallest that fits.
  bool fewest = false;
};

/// What the default batch of a range is a multiple of: every size, unless an odd high end would inflate it.
int batch_multiple(const std::vector<int>& sizes) {
  if (sizes.size() == 1) return sizes.front();
  const int doubled = sizes[sizes.size() - 2];
  const std::int64_t all = std::lcm<std::int64_t>(doubled, sizes.back());
  return all <= std::int64_t{4} * sizes.back() ? static_cast<int>(all) : doubled;
}

SizedJob choose_size(const Arguments& arguments, model::Model model) {
  const cluster::Cluster cluster = cluster::load_cluster(arguments["--cluster"]);
  const std::vector<int> sizes = read_size_range(arguments, cluster);
  const bool fewest = !arguments.has("--gpus") && !arguments.has("--nodes") && !is_one_machine(cluster);
  const int gpus = fewest ? 1 : sizes.empty() ? read_gpus(arguments, cluster) : batch_multiple(sizes);

  SizedJob sized{read_problem(arguments, std::move(model), cluster, gpus), read_layout(arguments), {}, fewest};
  if (fewest) {
    sized.fixed.offload = sized.fixed.offload.value_or(layout::Offload::None);
    const auto batch = arguments.has("--global-batch") ? search::Batch::Fixed : search::Batch::RoundedUpToGpus;
    sized.problem.job = search::smallest_job(sized.problem, sized.fixed, batch);
  } else if (!sizes.empty()) {
    sized.scaling = search::scale(sized.problem, sized.fixed, sizes);
    sized.problem.job.gpus = search::size_to_rank(sized.scaling);
  }
  return sized;
}

Json plans_with_runs(const std::vector<estimate::Plan>& plans, const layout::Job& job, const goodput::RunTerms& terms) {
  Json list = Json::list();
  for (const estimate::Plan& plan : plans)
    list.push(plan::plan_json(plan, job).set("run", goodput::goodput_json(plan, job, terms)));
  return list;
}

ExitCode run(const Arguments& arguments) {
  refuse_together(arguments, "--json", "--csv");
  const int top = arguments.count("--top", 1, 100'000).value_or(5);
  const auto versus = read_versus(arguments);
  const model::Config config = model::find_config(arguments["MODEL"]);
  const auto [problem, fixed, scaling, fewest] = choose_size(arguments, model::read_model(config));
  const auto terms = read_run_terms(arguments, problem);

  const search::Ranking ranking = search::search(
      problem, fixed, top, arguments.has("--exhaustive") ? search::Mode::Exhaustive : search::Mode::Pruned);
  save_plan(arguments, config, problem, ranking.plans.front());
  const bool fits = ranking.plans.front().fits();
  const auto remedies = fits ? std::vector<search::Remedy>() : search::find_remedies(problem);
  search::Explanation explanation = search::explain(
      problem, ranking.plans, fixed, arguments.has("--what-if") ? search::Effort::Search : search::Effort::Nearby);
  if (versus) explanation.versus = search::attempt(problem, *versus);

  if (arguments.has("--json")) {
    Json answer = plan::ranking_json(problem, ranking, remedies, explanation);
    if (terms) answer.set("plans", plans_with_runs(ranking.plans, problem.job, *terms));
    if (!scaling.empty()) answer.set("scaling", plan::scaling_json(problem, scaling));
    if (fewest) answer.set("fewest_gpus", fits ? Json(problem.job.gpus) : Json());
    print(answer.indented() + '\n');
  } else if (arguments.has("--csv")) {
    print(goodput::plans_csv(ranking.plans, problem.job, terms));
  } else {
    if (!scaling.empty()) print(plan::scaling_text(problem, scaling));
    if (fewest) print(plan::fewest_text(problem, fits, fixed.offload.value_or(layout::Offload::None)));
    print(plan::ranking_text(problem, ranking, remedies, explanation));
    if (terms && fits) print(goodput::goodput_text(ranking.plans.front(), problem.job, *terms));
  }
  write_report_files(arguments, fixed,
                     {.problem = problem,
                      .plans = ranking.plans,
                      .remedies = remedies,
                      .findings = plan::findings(problem, ranking.plans, explanation),
                      .scaling = scaling,
                      .run = terms});
  return fits ? ExitCode::Done : ExitCode::NothingFits;
}

}  // namespace

Command plan_command() {
  std::vector<OptionGroup> groups = problem_options();
  for (Option& option : groups.front().options) {
    if (option.name == "--gpus") option.help += ", or a range such as 64..4096 (the fewest that fit)";
  }
  groups.push_back(layout_options("flags left out are searched"));
  groups.push_back(run_options());
  groups.push_back({"Explanation",
                    {{"--versus", "FLAGS", "Say why a layout loses or cannot run, such as \"--tp 8 --pp 4\""},
                     {"--what-if", "", "Search again for each faster link and for more memory"}}});
  groups.push_back({"Output",
                    {{"--top", "K", "How many plans to show (5)"},
                     {"--exhaustive", "", "Price every layout; slower, with the same answer"},
                     output_option(),
                     json_option(),
                     csv_rows_option("plan")}});
  groups.push_back(report_file_options());
  return {"plan", "Search the layouts and rank those that fit",
          "caravan plan deepseek-v3 --cluster frontier --gpus 1024 --seq 4096 --global-batch 4096", groups, run};
}

}  // namespace caravan::cli
