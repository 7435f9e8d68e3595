#include "tune/command.h"

#include "launch/launchable.h"
#include "recommend/choice.h"
#include "tune/mpirun.h"
#include "tune/tuner.h"

namespace caravan::tune {
namespace {

using plan::ProblemRequest;

/// The job under the framework that `plan` would choose, before any run has taught.
recommend::Choice pose(const Request& request, const model::Config& config) {
  recommend::PlanRequest asked{.headroom = request.headroom, .top = 1};
  asked.problem = request.problem;
  asked.layout = request.layout;
  if (request.problem->gpus) asked.gpus = {*request.problem->gpus};
  if (request.problem->nodes) asked.nodes = {*request.problem->nodes};
  recommend::Choice choice = choose(asked, config);
  const framework::Framework& framework = choice.problem.software.framework;
  const launch::Target* const target = launch::target_of(framework);
  if (target == nullptr || target->runner.value().for_trial == nullptr) {
    throw InputError(
        "tune cannot run {}; it runs caravan, megatron, torchtitan and trl. Time other runs yourself, and give them to "
        "plan as --measured",
        framework.name);
  }
  if (choice.is_fewest) throw InputError("give the size of the job with --gpus or --nodes");
  launch::limit_to_launches(config, choice.problem);
  return choice;
}

void check_place(const Request& request, const estimate::Problem& problem) {
  if (request.slurm || request.launcher || request.shortlist || problem.job.gpus <= problem.cluster.gpus_per_node)
    return;
  throw InputError("{} are several nodes of {}; give --slurm, or a --launcher that starts them, or write a --shortlist",
                   counted(problem.job.gpus, problem.cluster.accelerator.noun()), problem.cluster.name);
}

}  // namespace

ExitCode run_tune(const Request& typed) {
  Request request = typed;
  if (request.ranks) request.problem.set(&ProblemRequest::gpus, request.ranks);
  const std::optional<OuterRanks> outer = outer_ranks();
  if (outer) {
    if (request.slurm || request.launcher) throw InputError("with --slurm or --launcher, start tune without mpirun");
    request.launcher = relauncher(*outer, request.out);
    if (outer->rank > 0) return ExitCode::Done;
    if (!request.problem->gpus && !request.problem->nodes) request.problem.set(&ProblemRequest::gpus, outer->size);
  }
  const model::Config config = model::find_config(request.problem->model.value());
  const recommend::Choice choice = pose(request, config);
  if (outer &&
      (outer->size != choice.problem.job.gpus || choice.problem.software.framework.base != launch::kOwnTrainer))
    throw InputError("under mpirun, tune runs only --framework caravan, on all of its {}",
                     counted(outer->size, "rank"));
  check_place(request, choice.problem);
  const Tuning tuning = tune(std::move(request), config, choice.problem);
  present(tuning, typed.output);
  return exit_code(tuning);
}

}  // namespace caravan::tune
