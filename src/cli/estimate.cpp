#include "cli/commands.h"
#include "cli/options.h"
#include "cli/report_files.h"
#include "estimate/estimator.h"
#include "layout/rules.h"
#include "report/findings.h"
#include "report/plan_json.h"
#include "report/plan_text.h"

namespace caravan::cli {
namespace {

ExitCode run(const Arguments& arguments) {
  check_report_files(arguments);
  const estimate::Problem problem = read_problem(arguments);
  const layout::Framework& framework = problem.software.framework;
  const layout::Layout layout = read_layout(arguments).completed(framework.rules.zero_stages.front());
  layout::Rulebook(problem.job, problem.model, framework).require_legal(layout);

  const estimate::Plan plan = estimate::Estimator(problem).estimate(layout);
  const auto remedies = plan.fits() ? std::vector<search::Remedy>() : search::find_remedies(problem);
  const search::Explanation explanation = search::explain(problem, {plan});

  print(arguments.has("--json") ? report::estimate_json(problem, plan, remedies, explanation).indented() + '\n'
                                : report::estimate_text(problem, plan, remedies, explanation));
  write_report_files(arguments, read_layout(arguments),
                     {.problem = problem,
                      .plans = {plan},
                      .remedies = remedies,
                      .findings = report::findings(problem, {plan}, explanation),
                      .searched = false});
  return plan.fits() ? ExitCode::Done : ExitCode::NothingFits;
}

}  // namespace

Command estimate_command() {
  std::vector<OptionGroup> groups = problem_options();
  groups.push_back(layout_options("degrees left out are 1"));
  groups.push_back({"Output", {json_option()}});
  groups.push_back(report_file_options());
  return {"estimate", "Predict the memory and step time of one layout",
          "caravan estimate mixtral-8x7b --cluster dgx-h100 --gpus 64 --global-batch 256 --pp 8 --ep 8 --zero 1",
          groups, run};
}

}  // namespace caravan::cli
