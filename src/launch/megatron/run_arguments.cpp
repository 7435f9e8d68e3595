#include "launch/megatron/run_arguments.h"

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "launch/megatron/flags.h"
#include "launch/megatron/rule.h"

namespace caravan::launch::megatron {
namespace {

using cluster::Precision;
using framework::Dispatch;
using framework::Optimizer;
using layout::Offload;
using layout::Recompute;

struct Run {
  const estimate::Problem& problem;
  const estimate::Plan& plan;
  const model::Model& model = problem.model;
  const layout::Job& job = problem.job;
  const framework::Software& software = problem.software;
  const layout::Layout& layout = plan.layout;

  bool overlaps_experts() const { return layout.ep > 1 && software.ep_overlap == true; }
  bool has_fp32_gradients() const { return framework::state_bytes(software).gradient >= Bytes(4); }
};

/// E is the embedding, t a layer, m a predictor and L the loss.
std::string pipeline_layout(const Run& run) {
  std::vector<std::string> chunks;
  for (const int layers : run.plan.layers_per_chunk) {
    chunks.push_back(layers > 1 ? fmt::format("t*{}", layers) : std::string(layers, 't'));
  }
  return 'E' + join(chunks, "|") + std::string(run.model.mtp_layers.size(), 'm') + 'L';
}

void add_pipeline(const Run& run, Flags& flags) {
  const layout::Layout& layout = run.layout;
  const std::vector<int>& chunks = run.plan.layers_per_chunk;
  flags.add("--pipeline-model-parallel-size", layout.pp);
  if (layout.pp == 1) return;
  // Its other ways to ask for an uneven split have lost layers without a word.
  if (std::ranges::count(chunks, chunks.front()) != std::ssize(chunks)) {
    flags.add("--pipeline-model-parallel-layout", pipeline_layout(run));
  } else {
    flags.add_if(layout.vpp > 1, "--num-virtual-stages-per-pipeline-rank", layout.vpp);
  }
  flags.add_if(layout.order == layout::Order::DataLast, "--use-tp-pp-dp-mapping");
  if (layout.vpp == 1) return;
  const int micro_batches = layout.micro_batches(run.job);
  // The last group of micro-batches must fill the pipeline too.
  int group = layout.pp;
  while (micro_batches % group != 0 && micro_batches % group < layout.pp) ++group;
  flags.add_if(group > layout.pp, "--microbatch-group-size-per-virtual-pipeline-stage", group);
  flags.add_if(!run.software.overlap && layout.pp > 2, "--no-overlap-p2p-communication");
}

std::string_view context_comm_type(framework::ContextComm kind) {
  if (kind == framework::ContextComm::Ring) return "p2p";
  // Megatron-LM's help says "allgather", which Transformer Engine does not know.
  return kind == framework::ContextComm::AllGather ? "all_gather" : "a2a";
}

void add_degrees(const Run& run, Flags& flags) {
  const layout::Layout& layout = run.layout;
  flags.add("--seq-length", run.job.seq);
  flags.add("--global-batch-size", run.job.global_batch);
  flags.add("--micro-batch-size", layout.micro_batch);
  flags.add("--tensor-model-parallel-size", layout.tp);
  flags.add_if(layout.sequence_parallel, "--sequence-parallel");
  flags.add("--context-parallel-size", layout.cp);
  flags.add_if(layout.cp > 1, "--cp-comm-type", context_comm_type(estimate::context_comm_of(run.problem)));
  add_pipeline(run, flags);
}

void add_experts(const Run& run, Flags& flags) {
  flags.add("--expert-model-parallel-size", run.layout.ep);
  flags.add("--expert-tensor-parallel-size", run.layout.etp);
  const Dispatch dispatch = dispatcher(run.problem, run.layout);
  const bool flex = dispatch == Dispatch::DeepEp || dispatch == Dispatch::HybridEp;
  flags.add("--moe-token-dispatcher-type", flex ? "flex" : name_of(dispatch));
  flags.add_if(flex, "--moe-flex-dispatcher-backend", name_of(dispatch));
  flags.add(run.software.grouped_gemm.value_or(true) ? "--moe-grouped-gemm" : "--no-moe-grouped-gemm");
  flags.add_if(run.software.permute_fusion.value_or(true), "--moe-permute-fusion");
  const bool capacity = run.software.routing == framework::Routing::Capacity;
  flags.add_if(capacity, "--moe-expert-capacity-factor", 1);
  flags.add_if(capacity, "--moe-pad-expert-input-to-capacity");
}

void add_recomputation(const Run& run, Flags& flags) {
  if (run.layout.recompute == Recompute::Selective) {
    flags.add("--recompute-granularity", "selective");
    flags.add("--recompute-modules", join_names(run.software.recompute_modules, " "));
  }
  if (run.layout.recompute != Recompute::Full) return;
  // The block method takes one count, and stops at the end of a shorter chunk.
  const std::vector<int> recomputed = run.plan.recomputed_per_chunk();
  const int most = std::ranges::max(recomputed);
  if (most == 0) return;
  const bool partly = recomputed != run.plan.layers_per_chunk;
  flags.add("--recompute-granularity", "full");
  flags.add("--recompute-method", partly ? "block" : "uniform");
  flags.add("--recompute-num-layers", partly ? most : 1);
}

void add_precision(const Run& run, Flags& flags) {
  const Precision precision = run.software.precision;
  const bool bf16 = cluster::outside_gemms(precision) == Precision::Bf16;
  const bool fp16 = precision == Precision::Fp16;
  flags.add_if(bf16, "--bf16");
  flags.add_if(fp16, "--fp16");
  if (precision == Precision::Fp8) {
    const framework::Fp8Recipe recipe = estimate::fp8_recipe_of(run.problem);
    // Scales by block leave gradients no need of the wider range.
    const bool by_block = recipe == framework::Fp8Recipe::Blockwise || recipe == framework::Fp8Recipe::Mxfp8;
    flags.add("--fp8-format", by_block ? "e4m3" : "hybrid");
    flags.add("--fp8-recipe", name_of(recipe));
    flags.add_if(run.layout.zero > 0, "--fp8-param-gather");
  } else if (precision == Precision::Nvfp4) {
    flags.add("--fp4-format", "e2m1");
    flags.add("--fp4-recipe", "nvfp4");
    flags.add_if(run.layout.zero > 0, "--fp4-param-gather");
  }
  flags.add_if(bf16 && !run.has_fp32_gradients(), "--grad-reduce-in-bf16");
  flags.add_if(fp16 && run.has_fp32_gradients(), "--accumulate-allreduce-grads-in-fp32");
}

void add_kernels(const Run& run, Flags& flags) {
  flags.add_if(run.software.attention == framework::AttentionKernel::Eager, "--attention-backend", "unfused");
  if (!estimate::fuses_loss(run.problem)) return;
  flags.add("--cross-entropy-loss-fusion");
  // Its own fusion keeps a copy of the logits in fp32.
  flags.add("--cross-entropy-fusion-impl", "te");
}

/// All of a layer but the routed experts, whose shapes change with every batch.
void add_cuda_graphs(const Run& run, Flags& flags) {
  if (run.software.cuda_graphs != true) return;
  const auto& recomputed = run.software.recompute_modules;
  // Transformer Engine's graphs cannot hold a router that is recomputed.
  const bool recomputes_router =
      run.layout.recompute == Recompute::Selective && std::ranges::count(recomputed, framework::Module::Moe) > 0;
  flags.add("--cuda-graph-impl", recomputes_router ? "local" : "transformer_engine");
  std::string modules = "attn";
  if (run.model.find<model::Mlp>() != nullptr && !run.overlaps_experts()) modules += " mlp";
  if (run.model.experts() > 1) modules += " moe_router moe_preprocess";
  flags.add("--cuda-graph-modules", modules);
  flags.add("--te-rng-tracker");
}

void add_optimizer(const Run& run, Flags& flags) {
  const framework::Software& software = run.software;
  const bool muon = software.optimizer == Optimizer::Muon;
  flags.add_if(software.optimizer != Optimizer::AdamW, "--optimizer", name_of(software.optimizer));
  // The padded layout would leave the blocks' scales stale on the ranks that do not own them.
  flags.add_if(muon && run.layout.zero > 0 && software.fp8_recipe == framework::Fp8Recipe::Blockwise,
               "--layer-wise-param-layout", "compact");
  const bool short_moments = software.state_precision == framework::StatePrecision::Bf16;
  const bool on_host = run.layout.offloads(Offload::Optimizer);
  flags.add_if(short_moments || on_host, "--use-precision-aware-optimizer");
  flags.add_if(short_moments, "--exp-avg-dtype", "bf16");
  flags.add_if(short_moments, "--exp-avg-sq-dtype", "bf16");
  flags.add_if(on_host, "--optimizer-cpu-offload");
  flags.add_if(on_host, "--optimizer-offload-fraction", 1);
  // It keeps at least one layer on the GPU.
  flags.add_if(run.layout.offloads(Offload::Activations), "--cpu-offloading-num-layers", run.model.layer_count() - 1);
}

void add_sharding(const Run& run, Flags& flags) {
  const layout::Layout& layout = run.layout;
  const int replicas = layout.replicas(run.job);
  flags.add_if(layout.zero > 0, "--use-distributed-optimizer");
  flags.add_if(replicas > 1, "--num-distributed-optimizer-instances", replicas);
  if (!uses_fsdp(layout)) {
    flags.add("--ckpt-format", "torch_dist");
    // Otherwise the optimizer's state loads only into the layout that saved it.
    flags.add_if(layout.zero > 0, "--dist-ckpt-optim-fully-reshardable");
    return;
  }
  flags.add("--use-megatron-fsdp");
  flags.add("--data-parallel-sharding-strategy", layout.zero == 2 ? "optim_grads" : "optim_grads_params");
  // Its default is the type of the weights.
  flags.add_if(run.has_fp32_gradients(), "--megatron-fsdp-main-grads-dtype", "fp32");
  // Otherwise every GPU builds all of its weights before it shards them.
  flags.add("--init-model-with-meta-device");
  flags.add("--ckpt-format", "fsdp_dtensor");
}

void add_overlaps(const Run& run, Flags& flags) {
  flags.add_if(run.software.overlap, "--overlap-grad-reduce");
  flags.add_if(run.software.overlap && run.layout.zero > 0, "--overlap-param-gather");
  flags.add_if(estimate::overlaps_tensor(run.problem, run.layout), "--tp-comm-overlap");
  flags.add_if(run.overlaps_experts(), "--overlap-moe-expert-parallel-comm");
}

}  // namespace

std::vector<Argument> run_arguments(const estimate::Problem& problem, const estimate::Plan& plan) {
  const Run run{problem, plan};
  Flags flags;
  add_degrees(run, flags);
  if (run.model.experts() > 0) add_experts(run, flags);
  for (const auto add :
       {add_recomputation, add_precision, add_kernels, add_cuda_graphs, add_optimizer, add_sharding, add_overlaps})
    add(run, flags);
  return std::move(flags.list);
}

}  // namespace caravan::launch::megatron
