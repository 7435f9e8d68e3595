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

/// Nothing if the user has left it to the launch.
std::optional<int> size_of(const ProblemRequest& problem) {
  const cluster::Cluster cluster = cluster::load_cluster(problem.cluster.value());
  if (!problem.gpus && !problem.nodes && !plan::is_one_machine(cluster)) return std::nullopt;
  return plan::choose_gpus(problem.gpus, problem.nodes, cluster);
}

launch::StatedLaunch read_sized(const std::string& path, const ProblemRequest& problem) {
  return launch::read_launch(path, size_of(problem));
}

}  // namespace

LaunchedJob read_job(const std::string& path, const Partial<ProblemRequest>& problem,
                     const layout::LayoutChoices& layout) {
  launch::StatedLaunch stated = read_sized(path, *problem);
  Parts job{problem, layout};
  Settings settings(job.problem);
  settings.include(job.layout);
  stated.run.fill_in(settings);

  std::vector<std::string> missing;
  if (!job.problem->model && !stated.config) missing.emplace_back("MODEL");
  if (!size_of(*job.problem)) missing.emplace_back("--gpus");
  if (!job.problem->seq) missing.emplace_back("--seq");
  if (!job.problem->global_batch) missing.emplace_back("--global-batch");
  if (!missing.empty()) throw InputError("{} does not say all of the job; give {}", quote(path), join(missing));
  return {job.problem,
          job.layout,
          stated.config && !problem->model ? std::move(*stated.config) : model::find_config(*job.problem->model),
          {.path = path, .unread = std::move(stated.unread)},
          {stated.run.other_spellings, stated.arguments}};
}

LaunchedJob read_job_as_written(const std::string& path, Partial<ProblemRequest> problem) {
  problem.clear(&ProblemRequest::software);
  const ProblemRequest written = read_sized(path, *problem).run.values().problem;
  if (written.seq) problem.clear(&ProblemRequest::seq);
  if (written.global_batch) problem.clear(&ProblemRequest::global_batch);
  return read_job(path, problem, {});
}

}  // namespace caravan::recommend
