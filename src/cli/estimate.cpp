#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plan_file.h"
#include "cli/report_files.h"
#include "cli/run_options.h"
#include "cost/goodput/goodput_report.h"
#include "estimate/estimator.h"
#include "framework/rules.h"
#include "plan/findings.h"
#include "plan/plan_json.h"
#include "plan/plan_text.h"

namespace caravan::cli {
namespace {

ExitCode answer(const Arguments& arguments, const estimate::Problem& problem, const estimate::Plan& plan,
                const std::optional<goodput::RunTerms>& terms) {
  const auto remedies = plan.fits() ? std::vector<search::Remedy>() : search::find_remedies(problem);
  const search::Explanation explanation = search::explain(problem, {plan});

  if (arguments.has("--json")) {
    Json json = plan::estimate_json(problem, plan, remedies, explanation);
    if (terms) json.set("run", goodput::goodput_json(plan, problem.job, *terms));
    print(json.indented() + '\n');
  } else if (arguments.has("--csv")) {
    print(goodput::plans_csv({plan}, problem.job, terms));
  } else {
    print(plan::estimate_text(problem, plan, remedies, explanation));
    if (terms) print(goodput::goodput_text(plan, problem.job, *terms));
  }
  write_report_files(arguments, read_layout(arguments),
                     {.problem = problem,
                      .plans = {plan},
                      .remedies = remedies,
                      .findings = plan::findings(problem, {plan}, explanation),
                      .searched = false,
                      .run = terms});
  return plan.fits() ? ExitCode::Done : ExitCode::NothingFits;
}

estimate::Plan estimate_typed(const Arguments& arguments, const estimate::Problem& problem) {
  const framework::Framework& framework = problem.software.framework;
  const layout::Layout layout = read_layout(arguments).completed(framework.rules.zero_stages.front());
  framework::Rulebook(problem.job, problem.model, framework).require_legal(layout);
  return estimate::Estimator(problem).estimate(layout);
}

ExitCode run_saved(const Arguments& arguments) {
  for (const OptionGroup& group : problem_options()) refuse_beside_plan(arguments, group);
  if (arguments.is_typed("--output")) throw InputError("--plan reads a plan file, so there is none for -o to write");
  const PlanFile saved = read_plan_file(arguments["--plan"]);
  const bool same_layout = read_layout(arguments) == layout::LayoutChoices{};
  return answer(arguments, saved.problem, same_layout ? saved.reproduce() : estimate_typed(arguments, saved.problem),
                read_run_terms(arguments, saved.problem));
}

ExitCode run(const Arguments& arguments) {
  refuse_together(arguments, "--json", "--csv");
  if (arguments.has("--plan")) return run_saved(arguments);
  for (const char* const name : {"MODEL", "--cluster"}) {
    if (!arguments.has(name)) throw InputError("{} is required, unless --plan names a plan file; see --help", name);
  }
  const model::Config config = model::find_config(arguments["MODEL"]);
  const estimate::Problem problem = read_problem(arguments, model::read_model(config));
  const estimate::Plan plan = estimate_typed(arguments, problem);
  const auto terms = read_run_terms(arguments, problem);
  save_plan(arguments, config, problem, plan);
  return answer(arguments, problem, plan, terms);
}

}  // namespace

Command estimate_command() {
  std::vector<OptionGroup> groups = problem_options();
  for (Option& option : groups.front().options) option.required = false;
  groups.front().options.push_back({"--plan", "PLAN.json", "A saved plan; any layout flag replaces its whole layout"});
  groups.push_back(layout_options("degrees left out are 1"));
  groups.push_back(run_options());
  groups.push_back({"Output", {output_option(), json_option(), csv_rows_option("plan")}});
  groups.push_back(report_file_options());
  return {"estimate", "Predict the memory and step time of one layout",
          "caravan estimate mixtral-8x7b --cluster dgx-h100 --gpus 64 --global-batch 256 --pp 8 --ep 8 --zero 1",
          groups, run};
}

}  // namespace caravan::cli
