#include "accept/command.h"

#include <ctime>
#include <utility>

#include "accept/judge.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "model/config.h"
#include "model/request.h"
#include "plan/plan_file.h"
#include "recommend/choice.h"

namespace caravan::accept {
namespace {

void list_job(Settings& settings, Request& request) {
  const std::string title = "Job (to predict how much the faults slow it)";
  const std::size_t first = settings.size();
  settings.group(title);
  model::list_model(settings, request.job.model).required(false);
  settings.at("MODEL").name = "--model";
  plan::list_job_size(settings, request.job);
  settings.include(request.job.software);
  for (std::size_t i = first; i < settings.size(); ++i) settings.edit(settings[i].name).settled_by("--plan");
  settings.group(title);
  settings.add("--plan", request.saved_plan, "PLAN.json", "A saved plan, in place of these").input();
}

/// `nodes` were surveyed, and are the job's size unless it names one.
plan::ProblemRequest sized_job(const Request& request, const cluster::Cluster& cluster, std::size_t nodes) {
  plan::ProblemRequest job = request.job;
  job.cluster = request.cluster;
  const bool takes_all = nodes > 0 && !job.gpus && !job.nodes && !plan::is_one_machine(cluster);
  job.gpus = plan::choose_gpus(job.gpus, takes_all ? static_cast<int>(nodes) : job.nodes, cluster);
  job.nodes.reset();
  return job;
}

void check_job(const Request& request, const std::optional<cluster::Cluster>& cluster) {
  const plan::ProblemRequest& job = request.job;
  if (request.saved_plan) {
    plan::read_plan_file(*request.saved_plan);
  } else if (!job.model) {
    for (const auto& [flag, value] : {std::pair{"--gpus", job.gpus},
                                      {"--nodes", job.nodes},
                                      {"--seq", job.seq},
                                      {"--global-batch", job.global_batch}}) {
      if (value) throw InputError("{} describes the job of --model; a cluster's counts go in --spec", flag);
    }
  } else if (cluster) {
    make_problem(sized_job(request, *cluster, request.is_live() ? 1 : 0), model::load_model(*job.model));
  } else if (request.is_live()) {
    model::load_model(*job.model);
  } else {
    throw InputError("--model needs --cluster, to predict its step on");
  }
}

Slowdown slowdown_of(estimate::Problem problem, const layout::Layout& layout, const Degradation& degradation) {
  const Seconds healthy = estimate::Estimator(problem).estimate(layout).step_time;
  problem.cluster = degraded(problem.cluster, degradation);
  return {fmt::format("{} on {}", problem.model.name, counted(problem.job.gpus, problem.cluster.accelerator.noun())),
          healthy, estimate::Estimator(problem).estimate(layout).step_time};
}

std::optional<Slowdown> predict_slowdown(const Acceptance& acceptance, const Request& request,
                                         const std::optional<cluster::Cluster>& cluster) {
  if (request.saved_plan) {
    const plan::PlanFile saved = plan::read_plan_file(*request.saved_plan);
    return slowdown_of(saved.problem, saved.layout, acceptance.degradation);
  }
  if (!request.job.model || !cluster) return std::nullopt;
  const recommend::Choice choice =
      recommend::choose(sized_job(request, *cluster, request.is_live() ? acceptance.hosts.size() : 0));
  const estimate::Plan& best = choice.plans.front();
  if (!best.fits()) throw InputError("no layout of {} fits; see caravan plan", choice.problem.model.name);
  return slowdown_of(choice.problem, best.layout, acceptance.degradation);
}

}  // namespace

InjectedFault InjectedFault::parse(std::string_view text, std::string_view what) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (parts.size() != 2) throw InputError("{} is {}, but must be gemm:RANK or memory:RANK", what, quote(text));
  return {parse_name<Part>(parts[0], what), parse_count(parts[1], fmt::format("the rank in {}", what))};
}

std::string InjectedFault::text() const { return fmt::format("{}:{}", name_of(part), rank); }

void list_settings(Settings& settings, LiveSettings& live) {
  settings.group("Live run");
  list_ranks(settings, live, "2");
  list_threads(settings, live);
  list_device(settings, live);
  settings.add("--storage", live.storage, "PATH", "A folder on the storage to test, which all nodes share")
      .by_default("the current one");
  settings.add("--memory-test", live.memory_test, "SIZE", "For each rank, up to 80% of its memory")
      .by_default("128MiB on the CPU, 80% of a GPU");
  settings.add("--burn-in", live.burn_in, "TIME", "Repeat the checks for this long, and keep the worst result of each")
      .positive();
  settings.add("--drill", live.drill, "", "Start a training job, kill one of its ranks, and time the recovery");
  settings.add("--inject", live.inject, "FAULT...",
               "A self-test: gemm:RANK or memory:RANK flips one bit there, which must be found");
  list_timeout(settings, live);
}

void list_settings(Settings& settings, Request& request) {
  settings.group("Checks");
  settings.add("--cluster", request.cluster, "PATH", "What the cluster should be: a cluster file or a preset")
      .preset("clusters");
  settings.add("--spec", request.spec, "FILE", "The contract: counts, versions, floors and required checks").input();
  settings.add("--evidence", request.evidence, "FILE...", "Judge the output of other tools, and run nothing").input();
  settings.add("--baseline", request.baseline, "FILE", "An earlier result, saved with -o, to compare with").input();
  settings.include(request.live);
  list_job(settings, request);
  settings.group("Output");
  settings.add("-o,--output", request.result_file, "FILE", "Save the result as JSON").output(kResultFile);
  settings.add("--junit", request.junit_file, "FILE", "Write JUnit XML").output(kJunitFile);
  request.output.list_html(settings, "Write a self-contained page with the map of node pairs");
  request.output.list_json(settings);
}

Criteria load_criteria(const Request& request) {
  Criteria criteria;
  if (request.cluster) criteria.cluster = cluster::load_cluster(*request.cluster);
  if (request.spec) criteria.spec = load_spec(*request.spec);
  if (request.baseline) criteria.baseline = load_baseline(*request.baseline);
  check_job(request, criteria.cluster);
  return criteria;
}

Acceptance finish(Acceptance acceptance, const Request& request, const Criteria& criteria) {
  conclude(acceptance, criteria.spec, criteria.baseline);
  acceptance.judged_at = std::time(nullptr);
  try {
    acceptance.slowdown = predict_slowdown(acceptance, request, criteria.cluster);
  } catch (const InputError& error) {
    // The checks may have taken hours, and stand without it.
    complain(fmt::format("the job's step is not predicted: {}", error.what()));
  }
  return acceptance;
}

void save(const Acceptance& acceptance, const Request& request) {
  if (request.result_file) write_text(*request.result_file, to_json(acceptance).indented() + '\n');
  if (request.junit_file) write_text(*request.junit_file, to_junit(acceptance));
}

Acceptance run_accept(const Request& request) {
  const Criteria criteria = load_criteria(request);
  Partial<LiveSettings> live = request.live;
  for (const Setting& setting : Settings(live)) {
    if (setting.is_given()) throw InputError("{} is for a live run, but --evidence runs nothing", setting.flag());
  }
  const importers::Evidence evidence = importers::read_evidence(request.evidence);
  for (const std::string& warning : evidence.warnings) complain(warning);
  Acceptance acceptance = finish(judge({}, evidence, criteria.cluster, criteria.spec), request, criteria);
  save(acceptance, request);
  return acceptance;
}

}  // namespace caravan::accept
