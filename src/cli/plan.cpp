#include "cli/commands.h"
#include "cli/options.h"
#include "cli/report_files.h"
#include "report/plan_json.h"
#include "report/plan_text.h"

namespace caravan::cli {
namespace {

ExitCode run(const Arguments& arguments) {
  check_report_files(arguments);
  const estimate::Problem problem = read_problem(arguments);
  const int top = arguments.count("--top", 1, 100'000).value_or(5);

  const search::Ranking ranking =
      search::search(problem, read_layout(arguments), top,
                     arguments.has("--exhaustive") ? search::Mode::Exhaustive : search::Mode::Pruned);
  const bool fits = ranking.plans.front().fits();
  const auto remedies = fits ? std::vector<search::Remedy>() : search::find_remedies(problem);
  print(arguments.has("--json") ? report::ranking_json(problem, ranking, remedies).indented() + '\n'
                                : report::ranking_text(problem, ranking, remedies));
  write_report_files(arguments, {.problem = problem, .plans = ranking.plans, .remedies = remedies});
  return fits ? ExitCode::Done : ExitCode::NothingFits;
}

}  // namespace

Command plan_command() {
  std::vector<OptionGroup> groups = problem_options();
  groups.push_back(layout_options("flags left out are searched"));
  groups.push_back({"Output",
                    {{"--top", "K", "How many plans to show (5)"},
                     {"--exhaustive", "", "Price every layout; slower, with the same answer"},
                     json_option()}});
  groups.push_back(report_file_options());
  return {"plan", "Search the layouts and rank those that fit",
          "caravan plan deepseek-v3 --cluster frontier --gpus 1024 --seq 4096 --global-batch 4096", groups, run};
}

}  // namespace caravan::cli
