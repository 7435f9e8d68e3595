#include "launch/megatron/run_arguments.h"

#include <algorithm>

namespace caravan::launch::megatron {
namespace {

using cluster::Precision;
using layout::Offload;
using layout::Recompute;

/// E is the embedding, t a layer, m a predictor and L the loss.
std::string pipeline_layout(const Export& planned) {
  std::vector<std::string> chunks;
  for (const int layers : planned.plan.layers_per_chunk) {
    chunks.push_back(layers > 1 ? fmt::format("t*{}", layers) : std::string(layers, 't'));
  }
  return 'E' + join(chunks, "|") + std::string(planned.model.mtp_layers.size(), 'm') + 'L';
}

void add_pipeline(const Export& planned, Flags& flags) {
  const layout::Layout& layout = planned.layout;
  const std::vector<int>& chunks = planned.plan.layers_per_chunk;
  flags.add("--pipeline-model-parallel-size", layout.pp);
  if (layout.pp == 1) return;
  // Its other ways to ask for an uneven split have lost layers without a word.
  if (std::ranges::count(chunks, chunks.front()) != std::ssize(chunks)) {
    flags.add("--pipeline-model-parallel-layout", pipeline_layout(planned));
  } else {
    flags.add_if(layout.vpp > 1, "--num-virtual-stages-per-pipeline-rank", layout.vpp);
  }
  flags.add_if(layout.order == layout::Order::DataLast, "--use-tp-pp-dp-mapping");
  if (layout.vpp == 1) return;
  const int micro_batches = layout.micro_batches(planned.job);
  // The last group of micro-batches must fill the pipeline too.
  int group = layout.pp;
  while (micro_batches % group != 0 && micro_batches % group < layout.pp) ++group;
  flags.add_if(group > layout.pp, "--microbatch-group-size-per-virtual-pipeline-stage", group);
  flags.add_if(!planned.software.overlap && layout.pp > 2, "--no-overlap-p2p-communication");
}

void add_degrees(const Export& planned, const Architecture& architecture, Flags& flags) {
  const layout::Layout& layout = planned.layout;
  flags.add("--seq-length", planned.job.seq);
  flags.add("--global-batch-size", planned.job.global_batch);
  flags.add("--micro-batch-size", layout.micro_batch);
  flags.add("--tensor-model-parallel-size", layout.tp);
  flags.add_if(layout.sequence_parallel, "--sequence-parallel");
  flags.add("--context-parallel-size", layout.cp);
  add_pipeline(planned, flags);
  if (!architecture.moe) return;
  flags.add("--expert-model-parallel-size", layout.ep);
  flags.add("--expert-tensor-parallel-size", layout.etp);
  const bool deduplicates = planned.layout.ep > 1 && (planned.software.dispatch == framework::Dispatch::Dedup ||
                                                      planned.software.dispatch == framework::Dispatch::DeepEp);
  flags.add("--moe-token-dispatcher-type", deduplicates ? "flex" : "alltoall");
  flags.add("--moe-grouped-gemm");
  flags.add("--moe-permute-fusion");
  const bool capacity = planned.software.routing == framework::Routing::Capacity;
  planned.refuse_if(deduplicates && capacity, "--dispatch dedup with --routing capacity", "--dispatch flat");
  flags.add_if(capacity, "--moe-expert-capacity-factor", 1);
  flags.add_if(capacity, "--moe-pad-expert-input-to-capacity");
}

void add_full_recomputation(const Export& planned, Flags& flags) {
  // The block method takes one count, and stops at the end of a shorter chunk.
  const int most = std::ranges::max(planned.plan.recomputed_per_chunk());
  if (most == 0) return;
  flags.add("--recompute-granularity", "full");
  flags.add("--recompute-method", planned.recomputes_partly() ? "block" : "uniform");
  flags.add("--recompute-num-layers", planned.recomputes_partly() ? most : 1);
}

std::vector<std::string> recomputed_modules(const Export& planned, const Architecture& architecture) {
  const bool eager = planned.software.attention == framework::AttentionKernel::Eager;
  const bool whole = planned.plan.recomputes_feed_forward;
  std::vector<std::string> modules{eager ? "core_attn" : "layernorm"};
  if (architecture.latent && !eager) modules.emplace_back("mla_up_proj");
  if (architecture.moe && (whole || !eager)) modules.emplace_back(whole ? "moe" : "moe_act");
  if (architecture.mlp && whole) modules.emplace_back("mlp");
  return modules;
}

void add_recomputation(const Export& planned, const Architecture& architecture, Flags& flags) {
  if (planned.layout.recompute == Recompute::Full) add_full_recomputation(planned, flags);
  if (planned.layout.recompute != Recompute::Selective) return;
  flags.add("--recompute-granularity", "selective");
  flags.add("--recompute-modules");
  for (const std::string& module : recomputed_modules(planned, architecture)) flags.lines.back().push_back(module);
}

void add_precision(const Export& planned, Flags& flags) {
  const framework::Software& software = planned.software;
  const bool fp8 = software.precision == Precision::Fp8;
  const bool bf16 = fp8 || software.precision == Precision::Bf16;
  flags.add_if(bf16, "--bf16");
  flags.add_if(software.precision == Precision::Fp16, "--fp16");
  flags.add_if(fp8, "--fp8-format", "hybrid");
  // Its default recipe, delayed scaling, rules out selective recomputation.
  flags.add_if(fp8, "--fp8-recipe", "tensorwise");
  const bool short_gradients = framework::state_bytes(software).gradient < Bytes(4);
  planned.refuse_if(short_gradients && software.precision == Precision::Fp32, "16-bit gradients of fp32 weights",
                    "--gradient-precision fp32");
  planned.refuse_if(bf16 && planned.software.gradient_precision == Precision::Fp16,
                    "fp16 gradients beside bf16 weights", "--gradient-precision bf16");
  flags.add_if(bf16 && short_gradients, "--grad-reduce-in-bf16");
  flags.add_if(software.precision == Precision::Fp16 && !short_gradients, "--accumulate-allreduce-grads-in-fp32");

  const bool eager = software.attention == framework::AttentionKernel::Eager;
  planned.refuse_if(eager && planned.layout.cp > 1, "--cp above 1 with --attention eager", "--cp 1");
  flags.add_if(eager, "--attention-backend", "unfused");
  flags.add("--cross-entropy-loss-fusion");
}

void add_optimizer(const Export& planned, Flags& flags) {
  const layout::Layout& layout = planned.layout;
  const framework::Software& software = planned.software;
  const auto moments = software.state_precision.value_or(framework::StatePrecision::Fp32);
  const bool short_moments = moments == framework::StatePrecision::Bf16;
  const bool on_host = layout.offloads(Offload::Optimizer);
  planned.refuse_if(short_moments && layout.zero == 0, "--state-precision bf16 with --zero 0", "--zero 1");
  const bool distributed = layout.zero > 0;
  flags.add_if(distributed, "--use-distributed-optimizer");
  flags.add_if(short_moments || on_host, "--use-precision-aware-optimizer");
  flags.add_if(short_moments, "--exp-avg-dtype", "bf16");
  flags.add_if(short_moments, "--exp-avg-sq-dtype", "bf16");
  flags.add_if(on_host, "--optimizer-cpu-offload");
  flags.add_if(on_host, "--optimizer-offload-fraction", 1);
  // It keeps at least one layer on the GPU.
  flags.add_if(layout.offloads(Offload::Activations), "--cpu-offloading-num-layers", planned.model.layer_count() - 1);

  const bool fsdp = layout.zero >= 2;
  flags.add_if(fsdp, "--use-megatron-fsdp");
  flags.add_if(fsdp, "--data-parallel-sharding-strategy", layout.zero == 2 ? "optim_grads" : "optim_grads_params");
  flags.add("--ckpt-format", fsdp ? "fsdp_dtensor" : "torch_dist");
  // Otherwise the optimizer's state loads only into the layout that saved it.
  flags.add_if(distributed && !fsdp, "--dist-ckpt-optim-fully-reshardable");
}

/// Where the estimator counts on one micro-batch's all-to-all hiding behind another's compute.
bool overlaps_experts(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  const framework::Software& software = planned.software;
  return software.overlap && software.framework.overlap.expert > 0 && layout.ep > 1 &&
         (layout.pp == 1 || layout.vpp > 1) && layout.micro_batches(planned.job) > 1 &&
         layout.recompute != Recompute::Full && software.routing != framework::Routing::Capacity;
}

/// Returns whether the all-to-all overlaps.
bool add_overlaps(const Export& planned, Flags& flags, std::vector<std::string>& notes) {
  if (!planned.software.overlap) return false;
  flags.add("--overlap-grad-reduce");
  flags.add_if(planned.layout.zero > 0, "--overlap-param-gather");
  flags.add_if(planned.layout.sequence_parallel && planned.software.framework.overlap.tensor > 0, "--tp-comm-overlap");
  if (!overlaps_experts(planned) || planned.plan.recomputes_feed_forward) return false;
  const bool possible = planned.software.precision != Precision::Fp32 && planned.model.mtp_layers.size() <= 1;
  flags.add_if(possible, "--overlap-moe-expert-parallel-comm");
  if (!possible) {
    notes.emplace_back(
        "Megatron-LM cannot overlap the all-to-all in fp32 or with several MTP layers, so "
        "expect a slower step than predicted");
  }
  return possible;
}

}  // namespace

bool add_run(const Export& planned, const Architecture& architecture, Flags& flags, std::vector<std::string>& notes) {
  add_degrees(planned, architecture, flags);
  add_recomputation(planned, architecture, flags);
  add_precision(planned, flags);
  add_optimizer(planned, flags);
  return add_overlaps(planned, flags, notes);
}

}  // namespace caravan::launch::megatron
