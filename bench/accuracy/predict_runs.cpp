// The planner as a server for fit_runs.py, which would otherwise start it a million times. It reads one JSON request
// a line, and answers each with one line.
//
//   {"add": {"MODEL": ..., "--cluster": ..., ...}}         remembers a run, by its command line
//   {"presets": {"frameworks/megatron": TEXT}, "runs": [0, 5], "search": false}
//                                                         predicts those runs with those presets; with "search",
//                                                         it first chooses again what their layouts leave open
#include <iostream>

#include "base/json_writer.h"
#include "base/presets.h"
#include "cli/options.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "search/search.h"

namespace caravan {
namespace {

struct Run {
  cli::Arguments arguments;
  estimate::Problem problem = cli::read_problem(arguments);
  estimate::Estimator estimator{problem};
  estimate::Plan plan = estimator.estimate(completed(cli::read_layout(arguments), 0));
  bool searched = arguments.has("search");
};

Json figures(const estimate::Plan& plan, Bytes capacity) {
  using estimate::StageMemory;
  return Json::object({{"time", plan.step_time},
                       {"slowest", plan.slowest_likely},
                       {"allocated", plan.peak(&StageMemory::allocated)},
                       {"reserved", plan.peak(&StageMemory::reserved)},
                       {"reserved-rank0", plan.stages.front().memory.reserved()},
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
    const std::string& cluster = run.arguments["--cluster"];
    const std::string& framework = run.arguments["--framework"];
    if (!clusters.contains(cluster)) clusters[cluster] = cluster::load_cluster(cluster);
    if (!frameworks.contains(framework)) frameworks[framework] = framework::load_framework(framework);
    run.problem.cluster = clusters[cluster];
    run.problem.software.framework = frameworks[framework];
    run.plan = run.searched && request["search"].flag(false)
                   ? search::search(run.problem, cli::read_layout(run.arguments), 1).plans.front()
                   : run.estimator.estimate(run.plan.layout);
    answer.push(figures(run.plan, run.problem.cluster.accelerator.memory));
  }
  return answer;
}

void serve() {
  std::vector<std::unique_ptr<Run>> runs;
  for (std::string line; std::getline(std::cin, line);) {
    const Field request = Field::parse_json(line, "the request");
    std::map<std::string, std::string> flags;
    for (const std::string& flag : request["add"].keys()) flags[flag] = request["add"][flag].text();
    if (!flags.empty()) runs.emplace_back(new Run{{{}, flags}});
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
