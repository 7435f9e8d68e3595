#include "cli/accept.h"

#include <ctime>

#include "accept/judge.h"
#include "accept/report.h"
#include "base/files.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "plan/plan_file.h"
#include "search/search.h"

namespace caravan::cli {
namespace {

std::vector<OptionGroup> job_options() {
  return {{"Job (to price what is slow)",
           {{"--model", "PATH", model_option().help},
            {"--gpus", "N", "GPUs in the job"},
            {"--nodes", "N", "The same, in nodes"},
            {"--seq", "N", "Tokens in a sequence (4096)"},
            {"--global-batch", "N", "Sequences in a step (about 4M tokens' worth)"}}},
          software_options()};
}

/// `nodes` were surveyed, and are the job's size unless it names one.
estimate::Problem read_job(Arguments arguments, const cluster::Cluster& cluster, std::size_t nodes) {
  if (nodes > 0 && !arguments.has("--gpus") && !is_one_machine(cluster))
    arguments.set_default("--nodes", std::to_string(nodes));
  return read_problem(arguments, model::load_model(arguments["--model"]), cluster, read_gpus(arguments, cluster));
}

accept::Slowdown price(estimate::Problem problem, const layout::Layout& layout,
                       const accept::Degradation& degradation) {
  const Seconds healthy = estimate::Estimator(problem).estimate(layout).step_time;
  problem.cluster = accept::degraded(problem.cluster, degradation);
  return {fmt::format("{} on {}", problem.model.name, counted(problem.job.gpus, problem.cluster.accelerator.noun())),
          healthy, estimate::Estimator(problem).estimate(layout).step_time};
}

std::optional<accept::Slowdown> price(const Arguments& arguments, const AcceptRequest& request,
                                      const accept::Acceptance& acceptance) {
  if (const auto path = arguments.text("--plan")) {
    const plan::PlanFile saved = plan::read_plan_file(*path);
    return price(saved.problem, saved.layout, acceptance.degradation);
  }
  if (!arguments.has("--model")) return std::nullopt;
  if (!request.cluster) throw InputError("--model needs --cluster");
  const std::size_t surveyed = arguments.has("--evidence") ? 0 : acceptance.hosts.size();
  const estimate::Problem problem = read_job(arguments, *request.cluster, surveyed);
  const search::Ranking ranking = search::search(problem, {}, 1, search::Mode::FittingOnly);
  if (ranking.plans.empty()) throw InputError("no layout of {} fits; see caravan plan", problem.model.name);
  return price(problem, ranking.plans.front().layout, acceptance.degradation);
}

void check_job(const Arguments& arguments, const std::optional<cluster::Cluster>& cluster) {
  const bool live = !arguments.has("--evidence");
  if (const auto path = arguments.text("--plan")) {
    for (const OptionGroup& group : job_options()) refuse_beside_plan(arguments, group);
    plan::read_plan_file(*path);
  } else if (arguments.has("--model")) {
    if (!cluster && !live) throw InputError("--model needs --cluster, to predict its step on");
    if (cluster) {
      read_job(arguments, *cluster, live ? 1 : 0);
    } else {
      model::load_model(arguments["--model"]);
    }
  } else {
    const OptionGroup job = job_options().front();
    for (const Option& option : job.options) {
      if (arguments.has(option.name))
        throw InputError("{} describes the job of --model; a cluster's counts go in --spec", option.name);
    }
  }
}

ExitCode run(const Arguments& arguments) {
  const AcceptRequest request = read_accept_request(arguments);
  if (!arguments.has("--evidence")) hand_over(arguments);
  const OptionGroup live = accept_live_options();
  for (const Option& option : live.options) {
    if (arguments.has(option.name)) throw InputError("{} is for a live run, but --evidence runs nothing", option.name);
  }
  const importers::Evidence evidence = importers::read_evidence(arguments.list("--evidence"));
  for (const std::string& warning : evidence.warnings) complain(warning);
  return finish_acceptance(arguments, request, accept::judge({}, evidence, request.cluster, request.spec));
}

}  // namespace

AcceptRequest read_accept_request(const Arguments& arguments) {
  AcceptRequest request;
  if (const auto name = arguments.text("--cluster")) request.cluster = cluster::load_cluster(*name);
  if (const auto path = arguments.text("--spec")) request.spec = accept::load_spec(*path);
  if (const auto path = arguments.text("--baseline")) request.baseline = accept::load_baseline(*path);
  check_job(arguments, request.cluster);
  return request;
}

ExitCode finish_acceptance(const Arguments& arguments, const AcceptRequest& request, accept::Acceptance acceptance) {
  accept::conclude(acceptance, request.spec, request.baseline);
  try {
    acceptance.slowdown = price(arguments, request, acceptance);
  } catch (const InputError& error) {
    // The checks may have taken hours, and stand without it.
    complain(fmt::format("the job is not priced: {}", error.what()));
  }
  const std::string json = accept::accept_json(acceptance).indented() + '\n';
  print(arguments.has("--json") ? json : accept::accept_text(acceptance));
  if (const auto path = arguments.text("--output")) write_text(*path, json);
  if (const auto path = arguments.text("--junit")) write_text(*path, accept::accept_junit(acceptance));
  if (const auto path = arguments.text("--html"))
    write_text(*path, accept::accept_html(acceptance, std::time(nullptr)));
  return acceptance.accepted() ? ExitCode::Done : ExitCode::Failed;
}

Command accept_command() {
  std::vector<OptionGroup> groups{{"Checks",
                                   {{"--cluster", "PATH", "What the cluster should be: a cluster file or a preset"},
                                    {"--spec", "FILE", "The contract: counts, versions, floors and required checks"},
                                    {"--evidence", "FILE...", "Judge the output of other tools, and run nothing"},
                                    {"--baseline", "FILE", "An earlier result, saved with -o, to compare with"}}},
                                  accept_live_options(),
                                  {"Output",
                                   {{"-o,--output", "FILE", "Save the result as JSON"},
                                    {"--junit", "FILE", "Write JUnit XML"},
                                    {"--html", "FILE", "Write a self-contained page with the map of node pairs"},
                                    json_option()}}};
  std::vector<OptionGroup> job = job_options();
  job.front().options.push_back({"--plan", "PLAN.json", "A saved plan, in place of these"});
  groups.insert(groups.end() - 1, job.begin(), job.end());
  return {"accept", "Check that a cluster does what it should",
          "caravan accept --cluster dgx-h100 --evidence all_reduce.log dmesg.log", groups, run};
}

}  // namespace caravan::cli
