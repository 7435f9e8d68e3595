#include "cli/options.h"

#include "base/math.h"
#include "cluster/cluster_file.h"
#include "model/config.h"

namespace caravan::cli {
namespace {

using cluster::kMaxGpus;

int read_gpus(const Arguments& arguments, const cluster::Cluster& cluster) {
  const auto gpus = arguments.count("--gpus", 1, kMaxGpus);
  const auto nodes = arguments.count("--nodes", 1, kMaxGpus / cluster.gpus_per_node);
  if (gpus && nodes && *gpus != *nodes * cluster.gpus_per_node) {
    throw InputError("--gpus {} contradicts --nodes {} of {} each", *gpus, *nodes, cluster.gpus_per_node);
  }
  const bool one_machine = cluster.gpus > 0 && cluster.gpus <= cluster.gpus_per_node;
  if (!gpus && !nodes && !one_machine) throw InputError("give the size of the job with --gpus or --nodes");
  const int count = gpus ? *gpus : nodes ? *nodes * cluster.gpus_per_node : cluster.gpus;
  if (cluster.gpus > 0 && count > cluster.gpus) {
    throw InputError("the job asks for {}, but {} has {}", counted(count, cluster.accelerator.noun()), cluster.name,
                     with_commas(cluster.gpus));
  }
  return count;
}

}  // namespace

Option model_option() { return {"MODEL", "PATH", "A config.json, a folder that holds one, or a preset", true}; }
Option json_option() { return {"--json", "", "Print one JSON object instead of text"}; }

int read_seq(const Arguments& arguments, const model::Model& model) {
  constexpr std::int64_t kUsual = 4096;
  const auto usual = static_cast<int>(model.context > 0 ? std::min(model.context, kUsual) : kUsual);
  return arguments.count("--seq", 1, model::kMaxSequence).value_or(usual);
}

OptionGroup layout_options(const std::string& unset) {
  return {"Layout (" + unset + ")",
          {{"--pp", "N", "Pipeline stages"},
           {"--ep", "N", "Ranks that share out a layer's experts"},
           {"--micro-batch", "N", "Sequences in one pass"},
           {"--zero", "STAGE", "1 shards the optimizer state over the data-parallel ranks"},
           {"--recompute", "MODE", "none, selective or full"}}};
}

layout::LayoutChoices read_layout(const Arguments& arguments) {
  return {.pp = arguments.count("--pp", 1, kMaxGpus),
          .ep = arguments.count("--ep", 1, kMaxGpus),
          .micro_batch = arguments.count("--micro-batch", 1, layout::kMaxGlobalBatch),
          .zero = arguments.count("--zero", 0, 3),
          .recompute = arguments.choice<layout::Recompute>("--recompute")};
}

std::vector<OptionGroup> problem_options() {
  return {{"Job",
           {model_option(),
            {"--cluster", "PATH", "A cluster file or a preset", true},
            {"--gpus", "N", "GPUs in the job"},
            {"--nodes", "N", "The same, in nodes"},
            {"--seq", "N", "Tokens in a sequence (4096)"},
            {"--global-batch", "N", "Sequences in a step (about 4M tokens' worth)"}}},
          {"Software",
           {{"--framework", "NAME", "What will run the job (generic; caravan on a CPU)"},
            {"--precision", "TYPE", "fp32, bf16 or fp16 (bf16 where there is one)"}}}};
}

estimate::Problem read_problem(const Arguments& arguments) {
  estimate::Problem problem{model::load_model(arguments["MODEL"]), cluster::load_cluster(arguments["--cluster"])};
  layout::Job& job = problem.job;
  job.gpus = read_gpus(arguments, problem.cluster);
  job.seq = read_seq(arguments, problem.model);
  const int usual_batch = round_up(ceil_div(1 << 22, job.seq), job.gpus);
  job.global_batch = arguments.count("--global-batch", 1, layout::kMaxGlobalBatch).value_or(usual_batch);

  const cluster::Accelerator& device = problem.cluster.accelerator;
  const bool on_cpu = device.kind == cluster::DeviceKind::Cpu;
  layout::Software& software = problem.software;
  software.framework = layout::load_framework(arguments.text("--framework").value_or(on_cpu ? "caravan" : "generic"));
  software.precision =
      layout::choose_precision(software.framework, device, arguments.choice<cluster::Precision>("--precision"));
  return problem;
}

}  // namespace caravan::cli
