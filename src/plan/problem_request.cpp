#include "plan/problem_request.h"

#include "cluster/cluster_file.h"
#include "model/request.h"

namespace caravan::plan {

using cluster::kMaxGpus;

Settings::Row list_global_batch(Settings& settings, std::optional<int>& global_batch) {
  return settings.add("--global-batch", global_batch, "N", "Sequences in a step")
      .range(1, layout::kMaxGlobalBatch)
      .by_default("about 4M tokens' worth, or the fewest that a layout allows");
}

Settings::Row list_headroom(Settings& settings, std::optional<double>& headroom) {
  return settings.add("--headroom", headroom, "X", "The share of each GPU's memory to keep free")
      .range(0, 0.9)
      .by_default("what the error on memory calls for, at least 0.05");
}

void list_job(Settings& settings, ProblemRequest& request) {
  model::list_model(settings, request.model);
  settings.add("--cluster", request.cluster, "PATH", "A cluster file or a preset").preset("clusters").required();
  list_job_size(settings, request);
}

void list_job_size(Settings& settings, ProblemRequest& request) {
  settings.add("--gpus", request.gpus, "N", "GPUs in the job").range(1, kMaxGpus);
  settings.add("--nodes", request.nodes, "N", "The same, in nodes").range(1, kMaxGpus).alternative_to("--gpus");
  model::list_seq(settings, request.seq);
  list_global_batch(settings, request.global_batch);
}

void list_settings(Settings& settings, ProblemRequest& request) {
  settings.group("Job");
  list_job(settings, request);
  settings.include(request.software);
}

bool is_one_machine(const cluster::Cluster& cluster) {
  return cluster.gpus > 0 && cluster.gpus <= cluster.gpus_per_node;
}

int choose_gpus(std::optional<int> gpus, std::optional<int> nodes, const cluster::Cluster& cluster) {
  if (const int most = kMaxGpus / cluster.gpus_per_node; nodes > most)
    throw InputError("--nodes is {}, but must be from 1 to {}", *nodes, with_commas(most));
  if (gpus && nodes && *gpus != *nodes * cluster.gpus_per_node)
    throw InputError("--gpus {} contradicts --nodes {} of {} each", *gpus, *nodes, cluster.gpus_per_node);
  if (!gpus && !nodes && !is_one_machine(cluster)) throw InputError("give the size of the job with --gpus or --nodes");
  const int count = gpus ? *gpus : nodes ? *nodes * cluster.gpus_per_node : cluster.gpus;
  if (cluster.gpus > 0 && count > cluster.gpus) {
    throw InputError("the job asks for {}, but {} has {}", counted(count, cluster.accelerator.noun()), cluster.name,
                     with_commas(cluster.gpus));
  }
  return count;
}

estimate::Problem make_problem(const ProblemRequest& request, model::Model model) {
  cluster::Cluster cluster = cluster::load_cluster(request.cluster.value());
  const int gpus = choose_gpus(request.gpus, request.nodes, cluster);
  return make_problem(request, std::move(model), std::move(cluster), gpus);
}

estimate::Problem make_problem(const ProblemRequest& request, model::Model model, cluster::Cluster cluster, int gpus) {
  estimate::Problem problem{std::move(model), std::move(cluster)};
  const int seq = model::choose_seq(request.seq, problem.model);
  problem.job = {gpus, seq, request.global_batch.value_or(layout::default_batch(seq, gpus))};
  problem.software = choose_software(request.software, problem.cluster.accelerator, problem.model);
  const framework::Framework& framework = problem.software.framework;
  // The adapters of Caravan's trainer are PEFT's, which knows no MTP layers.
  const bool adapts = framework.design.hop_plans && problem.software.method != framework::Method::Full;
  if (!request.software.mtp || !framework.rules.trains_mtp_layers || adapts) problem.model.mtp_layers.clear();
  return problem;
}

}  // namespace caravan::plan
