#include <fmt/core.h>

#include <algorithm>

#include "importers/logs/formats.h"
#include "importers/logs/scan.h"

namespace caravan::importers::logs {
namespace {

using framework::AttentionKernel;
using framework::Routing;
using framework::Software;
using framework::SoftwareRequest;
using layout::Layout;
using layout::Recompute;
using plan::ProblemRequest;
using plan::StatedRun;

void add_degrees(const Statements& stated, StatedRun& run) {
  const auto copy = [&](auto member, const char* key) {
    run.state_count(member, stated.number(key).value_or(0), {key});
  };
  copy(&ProblemRequest::gpus, "world_size");
  copy(&ProblemRequest::seq, "seq_length");
  copy(&ProblemRequest::global_batch, "global_batch_size");
  copy(&Layout::micro_batch, "micro_batch_size");
  copy(&Layout::tp, "tensor_model_parallel_size");
  copy(&Layout::cp,
       stated.count("ds_sequence_parallel_size") > 1 ? "ds_sequence_parallel_size" : "context_parallel_size");
  copy(&Layout::pp, "pipeline_model_parallel_size");
  copy(&Layout::vpp, "virtual_pipeline_model_parallel_size");
  // A dense run states these too, with values that mean nothing.
  if (stated.count("num_experts") <= 1) return;
  copy(&Layout::ep,
       stated.count("moe_expert_parallel_size") > 1 ? "moe_expert_parallel_size" : "expert_model_parallel_size");
  copy(&Layout::etp, "expert_tensor_parallel_size");
}

void add_zero(const Statements& stated, bool deepspeed, StatedRun& run) {
  if (const auto stage = stated.number("zero_stage"); deepspeed && stage) {
    run.state(&Layout::zero, StatedRun::to_int(*stage), {"zero_stage"});
  } else if (stated.on("use_torch_fsdp2")) {
    run.state(&Layout::zero, 3, {"use_torch_fsdp2"});
  } else if (stated.on("use_custom_fsdp") || stated.on("use_megatron_fsdp")) {
    const std::string_view strategy = stated.text("data_parallel_sharding_strategy");
    const int sharded = contains(strategy, "optim") + contains(strategy, "grads") + contains(strategy, "params");
    run.state(&Layout::zero, sharded, {"data_parallel_sharding_strategy"});
  } else if (stated.has("use_distributed_optimizer")) {
    run.state(&Layout::zero, stated.on("use_distributed_optimizer") ? 1 : 0, {"use_distributed_optimizer"});
  }
}

void add_recomputation(const Statements& stated, TrainingLog& log) {
  const std::string granularity = to_lower(stated.text("recompute_granularity"));
  const std::vector<Recompute> modes = all_values<Recompute>();
  const auto mode = std::ranges::find(modes, granularity.empty() ? "none" : granularity, name_of<Recompute>);
  if (stated.on("checkpoint_activations")) {
    log.settings.state(&Layout::recompute, Recompute::Full, {"checkpoint_activations"});
  } else if (mode == modes.end()) {
    log.notes.push_back(fmt::format("recompute_granularity is {}, which is not known", quote(granularity)));
  } else if (stated.has("recompute_granularity")) {
    log.settings.state(&Layout::recompute, *mode, {"recompute_granularity"});
  }
  const std::int64_t chunk = stated.count("num_layers") /
                             std::max<std::int64_t>(1, stated.count("pipeline_model_parallel_size")) /
                             std::max<std::int64_t>(1, stated.count("virtual_pipeline_model_parallel_size"));
  const std::int64_t recomputed = stated.count("recompute_num_layers", chunk);
  if (granularity == "full" && stated.text("recompute_method") == "block" && recomputed < chunk) {
    log.notes.push_back(
        fmt::format("the run recomputes {} of a chunk's {} layers; the prediction recomputes all", recomputed, chunk));
  }
}

void add_memory_savers(const Statements& stated, StatedRun& run) {
  for (const char* const key : {"optimizer_cpu_offload", "cpu_optimizer"}) {
    if (stated.on(key)) run.state(&Layout::offload, layout::Offload::Optimizer, {key});
  }
  if (stated.has("sequence_parallel"))
    run.state(&Layout::sequence_parallel, stated.on("sequence_parallel"), {"sequence_parallel"});
}

void add_precision(const Statements& stated, StatedRun& run) {
  using cluster::Precision;
  if (!stated.text("fp8").empty() && !stated.off("fp8")) {
    run.state(&Software::precision, Precision::Fp8, {"fp8"});
  } else if (stated.on("bf16")) {
    run.state(&Software::precision, Precision::Bf16, {"bf16"});
  } else if (stated.on("fp16")) {
    run.state(&Software::precision, Precision::Fp16, {"fp16"});
  } else if (stated.off("bf16") && stated.off("fp16")) {
    run.state(&Software::precision, Precision::Fp32, {"bf16, fp16"});
  } else if (stated.off("bf16")) {
    run.state(&Software::precision, Precision::Fp16, {.text = "bf16 is off", .assumed = true});
  }
}

void add_kernels(const Statements& stated, StatedRun& run) {
  const std::string_view backend = stated.text("attention_backend");
  const bool flash = stated.on("use_flash_attn") || stated.on("use_flash_attn_v1") || stated.on("use_flash_attn_v2") ||
                     stated.on("use_flash_attn_triton");
  if (contains(backend, "unfused") || contains(backend, "local")) {
    run.state(&Software::attention, AttentionKernel::Eager, {"attention_backend"});
  } else if (stated.text("transformer_impl") == "transformer_engine") {
    run.state(&Software::attention, AttentionKernel::Flash, {"transformer_impl"});
  } else if (stated.has("use_flash_attn") || stated.has("use_flash_attn_v2")) {
    run.state(&Software::attention, flash ? AttentionKernel::Flash : AttentionKernel::Eager, {"use_flash_attn"});
  }
  if (stated.has("overlap_grad_reduce")) {
    const bool any = stated.on("overlap_grad_reduce") || stated.on("tp_comm_overlap") || stated.on("use_torch_fsdp2");
    run.state(&Software::overlap, any, {"overlap_grad_reduce, tp_comm_overlap"});
  }
  const std::string_view optimizer = stated.text("optimizer");
  if (optimizer == "sgd") run.state(&Software::optimizer, framework::Optimizer::Sgd, {"optimizer"});
  if (contains(optimizer, "muon")) run.state(&Software::optimizer, framework::Optimizer::Muon, {"optimizer"});
}

void add_routing(const Statements& stated, StatedRun& run) {
  if (stated.count("num_experts") <= 1) return;
  if (stated.on("moe_router_force_load_balancing")) {
    run.state(&Software::routing, Routing::Balanced, {"moe_router_force_load_balancing"});
  } else if (stated.has("moe_expert_capacity_factor")) {
    const bool capped = stated.number("moe_expert_capacity_factor").has_value();
    run.state(&Software::routing, capped ? Routing::Capacity : Routing::Dropless, {"moe_expert_capacity_factor"});
  }
}

/// Sequence parallelism came with `recompute_granularity`, and flash attention and the overlaps after it.
void add_age(const Statements& stated, TrainingLog& log) {
  const bool old_names = stated.has("checkpoint_activations") || log.timers.contains("backward-params-all-reduce");
  if (!old_names || stated.has("recompute_granularity")) return;
  const StatedRun::Source age{.text = "the log is from an early Megatron", .assumed = true};
  log.settings.state(&Layout::sequence_parallel, false, age);
  log.settings.state(&Software::attention, AttentionKernel::Eager, age);
  log.settings.state(&Software::overlap, false, age);
}

}  // namespace

void interpret_megatron(const Statements& stated, TrainingLog& log) {
  if (stated.has("deepspeed")) log.format = LogFormat::MegatronDeepSpeed;
  const bool deepspeed = log.format == LogFormat::MegatronDeepSpeed && !stated.off("deepspeed");
  log.settings.state(&SoftwareRequest::framework, deepspeed ? "deepspeed" : "megatron", {"its format"});
  add_degrees(stated, log.settings);
  add_zero(stated, deepspeed, log.settings);
  add_recomputation(stated, log);
  add_memory_savers(stated, log.settings);
  add_precision(stated, log.settings);
  add_kernels(stated, log.settings);
  add_routing(stated, log.settings);
  add_age(stated, log);
  if (stated.has("mtp_num_layers") && stated.count("mtp_num_layers") == 0)
    log.settings.state(&SoftwareRequest::mtp, false, {"mtp_num_layers"});
  find_megatron_model(stated, log);
}

}  // namespace caravan::importers::logs
