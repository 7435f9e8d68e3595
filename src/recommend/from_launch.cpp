#include "recommend/from_launch.h"

#include "cluster/cluster_file.h"
#include "launch/reading.h"

namespace caravan::recommend {
namespace {

using plan::ProblemRequest;

struct Parts {
  Partial<ProblemRequest> problem;
  layout::LayoutChoices layout;
};

}  // namespace

LaunchedJob read_job(const std::string& path, const Partial<ProblemRequest>& problem,
                     const layout::LayoutChoices& layout) {
  const cluster::Cluster cluster = cluster::load_cluster(problem->cluster.value());
  const bool is_sized = problem->gpus || problem->nodes || plan::is_one_machine(cluster);
  launch::StatedLaunch stated = launch::read_launch(
      path, is_sized ? std::optional(plan::choose_gpus(problem->gpus, problem->nodes, cluster)) : std::nullopt);
  Parts job{problem, layout};
  Settings settings(job.problem);
  settings.include(job.layout);
  stated.run.fill_in(settings);

  std::vector<std::string> missing;
  if (!job.problem->model && !stated.config) missing.emplace_back("MODEL");
  if (!job.problem->gpus && !is_sized) missing.emplace_back("--gpus");
  if (!job.problem->seq) missing.emplace_back("--seq");
  if (!job.problem->global_batch) missing.emplace_back("--global-batch");
  if (!missing.empty()) throw InputError("{} does not say all of the job; give {}", quote(path), join(missing));
  return {job.problem,
          job.layout,
          stated.config && !problem->model ? std::move(*stated.config) : model::find_config(*job.problem->model),
          {.path = path, .unread = std::move(stated.unread)}};
}

}  // namespace caravan::recommend
