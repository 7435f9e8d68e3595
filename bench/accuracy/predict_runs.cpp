// The planner as a server for fit_runs.py, which would otherwise start it a million times. It reads one JSON request
// a line, and answers each with one line.
//
//   {"add": {"MODEL": ..., "--cluster": ..., ...}}         remembers a run, by its command line
//   {"presets": {"frameworks/megatron": TEXT}, "runs": [0, 5], "search": false}
//                                                         predicts those runs with those presets; with "search",
//                                                         it first chooses again what their layouts leave open
#include <iostream>

#include "base/console.h"
#include "base/json_writer.h"
#include "base/presets.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "model/config.h"
#include "plan/stated_run.h"
#include "search/pick.h"

namespace caravan {
namespace {

struct Run {
  plan::RunSettings settings;
  bool searched = false;
  estimate::Problem problem = make_problem(settings.problem, model::load_model(settings.problem.model.value()));
  estimate::Estimator estimator{problem};
  estimate::Plan plan = estimator.estimate(completed(settings.layout, 0));
};

plan::RunSettings read_settings(const Field& flags) {
  plan::RunSettings run;
  Settings settings(run);
  for (const std::string& flag : flags.keys()) {
    if (flag == "search") continue;
    Setting& setting = settings.at(flag);
    setting.parse(flag, setting.is_switch() ? std::vector<std::string>() : std::vector{flags[flag].text()},
                  Origin::Typed);
  }
  return run;
}

Json figures(const estimate::Problem& problem, const estimate::Plan& plan) {
  using estimate::StageMemory;
  const Bytes capacity = problem.cluster.accelerator.memory;

  return Json::object({{"time", plan.step_time},
                       {"slowest", plan.slowest_likely},
                       {"allocated", plan.peak(&StageMemory::allocated)},
                       {"reserved", plan.peak(&StageMemory::reserved)},
                       {"reserved-rank0", plan.stages.front().memory.reserved()},
                       {"device", plan.peak(&StageMemory::total)},
                       {"fullness", plan.peak(&StageMemory::total) / capacity}});
}

Json predict(const Field& request, const std::vector<std::unique_ptr<Run>>& runs) {
  for (const std::string& path : request["presets"].keys()) {
    replace_preset(path.substr(0, path.find('/')), path.substr(path.find('/') + 1), request["presets"][path].text());
  }
  std::map<std::string, cluster::Cluster> clusters;
  std::map<std::string, framework::Framework> frameworks;
  Json answer = Json::list();
  for (const Field& index : request["runs"].items()) {
    Run& run = *runs.at(index.integer({0, std::ssize(runs) - 1}));
    const std::string& cluster = run.settings.problem.cluster.value();
    const std::string& framework = run.settings.problem.software.framework.value();
    if (!clusters.contains(cluster)) clusters[cluster] = cluster::load_cluster(cluster);
    if (!frameworks.contains(framework)) frameworks[framework] = framework::load_framework(framework);
    run.problem.cluster = clusters[cluster];
    run.problem.software.framework = frameworks[framework];
    run.plan = run.searched && request["search"].flag(false)
                   ? search::rank_for_launch(run.problem, run.settings.layout, 1).plans.front()
                   : run.estimator.estimate(run.plan.layout);
    answer.push(figures(run.problem, run.plan));
  }
  return answer;
}

void serve() {
  std::vector<std::unique_ptr<Run>> runs;
  for (std::string line; std::getline(std::cin, line);) {
    const Field request = Field::parse_json(line, "the request");
    if (const Field flags = request["add"]; flags.present())
      runs.emplace_back(new Run{read_settings(flags), flags["search"].present()});
    std::cout << predict(request, runs).on_one_line() << std::endl;
  }
}

}  // namespace
}  // namespace caravan

int main() {
  try {
    caravan::serve();
  } catch (const std::exception& error) {
    caravan::complain(error.what());
    return 1;
  }
}
