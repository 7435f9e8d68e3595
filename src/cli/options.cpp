#include "cli/options.h"

#include <sstream>

#include "base/math.h"
#include "cluster/cluster_file.h"
#include "model/config.h"

namespace caravan::cli {
namespace {

using cluster::kMaxGpus;

std::optional<std::vector<int>> read_counts(const Arguments& arguments, const std::string& name) {
  if (!arguments.has(name)) return std::nullopt;
  std::vector<int> counts;
  std::istringstream list(arguments[name] + ',');
  for (std::string item; std::getline(list, item, ',');) {
    counts.push_back(Arguments({}, {{name, item}}).count(name, 0, model::kMaxLayers).value());
  }
  return counts;
}

}  // namespace

bool is_one_machine(const cluster::Cluster& cluster) {
  return cluster.gpus > 0 && cluster.gpus <= cluster.gpus_per_node;
}

int read_gpus(const Arguments& arguments, const cluster::Cluster& cluster) {
  const auto gpus = arguments.count("--gpus", 1, kMaxGpus);
  const auto nodes = arguments.count("--nodes", 1, kMaxGpus / cluster.gpus_per_node);
  if (gpus && nodes && *gpus != *nodes * cluster.gpus_per_node) {
    throw InputError("--gpus {} contradicts --nodes {} of {} each", *gpus, *nodes, cluster.gpus_per_node);
  }
  if (!gpus && !nodes && !is_one_machine(cluster)) throw InputError("give the size of the job with --gpus or --nodes");
  const int count = gpus ? *gpus : nodes ? *nodes * cluster.gpus_per_node : cluster.gpus;
  if (cluster.gpus > 0 && count > cluster.gpus) {
    throw InputError("the job asks for {}, but {} has {}", counted(count, cluster.accelerator.noun()), cluster.name,
                     with_commas(cluster.gpus));
  }
  return count;
}

Option model_option() {
  return {"MODEL", "PATH", "A config.json or its folder, a .toml description, a preset, or a Hugging Face id", true};
}
Option json_option() { return {"--json", "", "Print one JSON object instead of text"}; }

int read_seq(const Arguments& arguments, const model::Model& model) {
  constexpr std::int64_t kUsual = 4096;
  const auto usual = static_cast<int>(model.context > 0 ? std::min(model.context, kUsual) : kUsual);
  return arguments.count("--seq", 1, model::kMaxSequence).value_or(usual);
}

OptionGroup layout_options(const std::string& unset) {
  return {"Layout (" + unset + ")",
          {{"--tp", "N", "Tensor parallelism"},
           {"--cp", "N", "Context parallelism"},
           {"--pp", "N", "Pipeline ranks"},
           {"--vpp", "N", "Chunks of the model on each pipeline rank"},
           {"--ep", "N", "Ranks that share out a layer's experts"},
           {"--etp", "N", "Tensor parallelism within each expert"},
           {"--micro-batch", "N", "Sequences in one pass"},
           {"--zero", "STAGE", "Shard 1: the optimizer state, 2: gradients too, 3: weights too"},
           one_of<layout::Recompute>("--recompute", "MODE", "{}"),
           one_of<layout::Offload>("--offload", "WHAT", "{}"),
           one_of<layout::ScheduleKind>("--schedule", "NAME", "{}"),
           one_of<layout::Order>("--order", "NAME", "Of the groups on the ranks: {}"),
           {"--layers-per-chunk", "LIST", "Such as 7,8,8,7"},
           {"--recomputed-per-chunk", "LIST", "How many of each chunk's layers are recomputed in full"},
           {"--[no-]sequence-parallel", "", "Split the tokens wherever --tp does not split the width (on)"}}};
}

layout::LayoutChoices read_layout(const Arguments& arguments) {
  const auto degree = [&](const char* name) { return arguments.count(name, 1, kMaxGpus); };
  return {.tp = degree("--tp"),
          .cp = degree("--cp"),
          .pp = degree("--pp"),
          .vpp = arguments.count("--vpp", 1, model::kMaxLayers),
          .ep = degree("--ep"),
          .etp = degree("--etp"),
          .micro_batch = arguments.count("--micro-batch", 1, layout::kMaxGlobalBatch),
          .zero = arguments.count("--zero", 0, 3),
          .recompute = arguments.choice<layout::Recompute>("--recompute"),
          .offload = arguments.choice<layout::Offload>("--offload"),
          .sequence_parallel = arguments.toggle("--sequence-parallel"),
          .schedule = arguments.choice<layout::ScheduleKind>("--schedule"),
          .order = arguments.choice<layout::Order>("--order"),
          .layers_per_chunk = read_counts(arguments, "--layers-per-chunk"),
          .recomputed_per_chunk = read_counts(arguments, "--recomputed-per-chunk")};
}

std::vector<OptionGroup> problem_options() {
  return {{"Job",
           {model_option(),
            {"--cluster", "PATH", "A cluster file or a preset", true},
            {"--gpus", "N", "GPUs in the job"},
            {"--nodes", "N", "The same, in nodes"},
            {"--seq", "N", "Tokens in a sequence (4096)"},
            {"--global-batch", "N", "Sequences in a step (about 4M tokens' worth)"}}},
          software_options()};
}

estimate::Problem read_problem(const Arguments& arguments) {
  return read_problem(arguments, model::load_model(arguments["MODEL"]));
}

estimate::Problem read_problem(const Arguments& arguments, model::Model model) {
  cluster::Cluster cluster = cluster::load_cluster(arguments["--cluster"]);
  const int gpus = read_gpus(arguments, cluster);
  return read_problem(arguments, std::move(model), std::move(cluster), gpus);
}

estimate::Problem read_problem(const Arguments& arguments, model::Model model, cluster::Cluster cluster, int gpus) {
  estimate::Problem problem{std::move(model), std::move(cluster)};
  layout::Job& job = problem.job;
  job.gpus = gpus;
  job.seq = read_seq(arguments, problem.model);
  const int usual_batch = round_up(ceil_div(1 << 22, job.seq), job.gpus);
  job.global_batch = arguments.count("--global-batch", 1, layout::kMaxGlobalBatch).value_or(usual_batch);

  problem.software = read_software(arguments, problem.cluster.accelerator, problem.model);
  // The trainer leaves them out.
  if (arguments.has("--no-mtp") || problem.software.framework.name == "caravan") problem.model.predictors.clear();
  return problem;
}

}  // namespace caravan::cli
