#include "recommend/from_launch.h"

#include "cluster/cluster_file.h"
#include "launch/reading.h"

namespace caravan::recommend {
namespace {

using framework::Software;
using layout::Layout;
using plan::ProblemRequest;

struct Parts {
  Partial<ProblemRequest> problem;
  layout::LayoutChoices layout;
};

/// Puts back the default of a setting that came from the launch.
template <typename T>
void forget(Partial<T>& part, std::initializer_list<std::string_view> flags) {
  T plain;
  Settings defaults(plain);
  Settings settings(part);
  for (const std::string_view flag : flags) {
    if (settings.at(flag).origin() == Origin::EarlierRun)
      settings.at(flag).set(defaults.at(flag).value(), Origin::Default);
  }
}

/// What the launch says of a pipeline, or of a method, does not hold for another that the user has typed.
void forget_overridden(const ProblemRequest& typed, const layout::LayoutChoices& typed_layout, Parts& job) {
  if (typed_layout.has(&Layout::pp) || typed_layout.has(&Layout::vpp) || typed_layout.has(&Layout::schedule))
    forget(job.layout, {"--layers-per-chunk", "--recomputed-per-chunk"});
  if (typed_layout[&Layout::pp] == 1 || typed_layout.has(&Layout::vpp) || typed_layout.has(&Layout::schedule))
    forget(job.layout, {"--vpp", "--schedule"});
  if (typed_layout.has(&Layout::recompute) || typed_layout.has(&Layout::layers_per_chunk))
    forget(job.layout, {"--recomputed-per-chunk"});
  if (typed_layout.has(&Layout::tp)) forget(job.layout, {"--sequence-parallel"});
  if (typed_layout.has(&Layout::zero)) forget(job.layout, {"--shard-degree"});
  const Partial<Software>& software = typed.software.settings;
  if (software[&Software::method] == framework::Method::Full) forget(job.problem, {"--lora-rank", "--lora-targets"});
  if (software.has(&Software::precision) && software->precision != cluster::Precision::Fp8)
    forget(job.problem, {"--fp8-recipe"});
}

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
  forget_overridden(*problem, layout, job);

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

Partial<ProblemRequest> for_any_layout(Partial<ProblemRequest> problem) {
  forget(problem, {"--selective", "--recompute-modules", "--cp-comm", "--tp-overlap", "--ep-overlap"});
  return problem;
}

}  // namespace caravan::recommend
