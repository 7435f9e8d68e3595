#include "launch/torchtitan/job_file.h"

#include "estimate/settled.h"
#include "launch/launch.h"
#include "launch/torchtitan/arguments.h"
#include "layout/split.h"

namespace caravan::launch::torchtitan {
namespace {

std::string modules_per_chunk(const estimate::Plan& plan) {
  const std::vector<layout::LayerRange> ranges = layout::ranges_from(plan.layers_per_chunk);
  std::vector<std::string> chunks;
  for (const layout::LayerRange& range : ranges) {
    std::vector<std::string> modules;
    if (&range == &ranges.front()) modules.emplace_back(R"("tok_embeddings")");
    for (int layer = range.first; layer < range.end(); ++layer) modules.push_back(fmt::format(R"("layers.{}")", layer));
    if (&range == &ranges.back()) modules.emplace_back(R"("norm", "output")");
    chunks.push_back('[' + join(modules) + ']');
  }
  return '[' + join(chunks) + ']';
}

}  // namespace

std::vector<Argument> job_file_arguments(const estimate::Problem& problem, const estimate::Plan& plan) {
  const layout::Layout& layout = plan.layout;
  const layout::Job& job = problem.job;
  std::vector<Argument> all;
  const auto add = [&](const char* key, const auto& value) { all.push_back({key, fmt::format("{}", value)}); };
  const int replicas = layout.zero == 0 ? layout.dp(job) : layout.replicas(job);
  add("training.seq_len", job.seq);
  add("training.global_batch_size", job.global_batch);
  add("training.local_batch_size", layout.micro_batch * (layout.pp > 1 ? layout.micro_batches(job) : 1));
  add("training.enable_cpu_offload", layout.offloads(layout::Offload::Optimizer));
  add("parallelism.data_parallel_replicate_degree", replicas);
  add("parallelism.data_parallel_shard_degree", layout.dp(job) / replicas);
  add("parallelism.fsdp_reshard_after_forward", layout.zero == 2 ? R"("never")" : R"("default")");
  add("parallelism.tensor_parallel_degree", layout.tp);
  add("parallelism.enable_async_tensor_parallel", estimate::overlaps_tensor(problem, layout));
  add("parallelism.context_parallel_degree", layout.cp);
  add("parallelism.expert_parallel_degree", layout.ep);
  add("parallelism.pipeline_parallel_degree", layout.pp);
  if (layout.pp > 1) {
    add("parallelism.pipeline_parallel_schedule", python_text(kSchedules.at(static_cast<int>(layout.schedule))));
    add("parallelism.pipeline_parallel_microbatch_size", layout.micro_batch);
    add("parallelism.module_fqns_per_model_part", modules_per_chunk(plan));
  }
  add("activation_checkpoint.mode", python_text(name_of(layout.recompute)));
  if (layout.recompute == layout::Recompute::Selective) add("activation_checkpoint.selective_ac_option", R"("op")");
  add("compile.enable", estimate::compiles(problem));
  return all;
}

}  // namespace caravan::launch::torchtitan
