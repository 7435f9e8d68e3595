#include <fmt/core.h>

#include "importers/logs/formats.h"
#include "importers/logs/scan.h"

namespace caravan::importers::logs {
namespace {

using Settings = std::vector<Setting>;

void add_degrees(const Statements& stated, Settings& settings) {
  const auto copy = [&](const char* flag, const char* key) {
    if (stated.count(key) > 0) settings.push_back({flag, std::to_string(stated.count(key)), key});
  };
  copy("--gpus", "world_size");
  copy("--seq", "seq_length");
  copy("--global-batch", "global_batch_size");
  copy("--micro-batch", "micro_batch_size");
  copy("--tp", "tensor_model_parallel_size");
  copy("--cp", stated.count("ds_sequence_parallel_size") > 1 ? "ds_sequence_parallel_size" : "context_parallel_size");
  copy("--pp", "pipeline_model_parallel_size");
  copy("--vpp", "virtual_pipeline_model_parallel_size");
  // A dense run states these too, with values that mean nothing.
  if (stated.count("num_experts") <= 1) return;
  copy("--ep",
       stated.count("moe_expert_parallel_size") > 1 ? "moe_expert_parallel_size" : "expert_model_parallel_size");
  copy("--etp", "expert_tensor_parallel_size");
}

void add_zero(const Statements& stated, bool deepspeed, Settings& settings) {
  if (deepspeed && stated.number("zero_stage")) {
    settings.push_back({"--zero", std::to_string(stated.count("zero_stage")), "zero_stage"});
  } else if (stated.on("use_torch_fsdp2")) {
    settings.push_back({"--zero", "3", "use_torch_fsdp2"});
  } else if (stated.on("use_custom_fsdp") || stated.on("use_megatron_fsdp")) {
    const std::string_view strategy = stated.text("data_parallel_sharding_strategy");
    const int stage = contains(strategy, "optim") + contains(strategy, "grads") + contains(strategy, "params");
    settings.push_back({"--zero", std::to_string(stage), "data_parallel_sharding_strategy"});
  } else if (stated.has("use_distributed_optimizer")) {
    settings.push_back({"--zero", stated.on("use_distributed_optimizer") ? "1" : "0", "use_distributed_optimizer"});
  }
}

void add_memory_savers(const Statements& stated, TrainingLog& log) {
  const std::string granularity(stated.text("recompute_granularity"));
  if (stated.on("checkpoint_activations")) {
    log.settings.push_back({"--recompute", "full", "checkpoint_activations"});
  } else if (stated.has("recompute_granularity")) {
    log.settings.push_back({"--recompute", granularity.empty() ? "none" : granularity, "recompute_granularity"});
  }
  const std::int64_t chunk = stated.count("num_layers") /
                             std::max<std::int64_t>(1, stated.count("pipeline_model_parallel_size")) /
                             std::max<std::int64_t>(1, stated.count("virtual_pipeline_model_parallel_size"));
  const std::int64_t redone = stated.count("recompute_num_layers", chunk);
  if (granularity == "full" && stated.text("recompute_method") == "block" && redone < chunk) {
    log.notes.push_back(fmt::format("the run recomputes {} of a chunk's {} layers; all are priced", redone, chunk));
  }
  for (const char* const key : {"optimizer_cpu_offload", "cpu_optimizer"}) {
    if (stated.on(key)) log.settings.push_back({"--offload", "optimizer", key});
  }
  if (stated.has("sequence_parallel")) {
    const bool on = stated.on("sequence_parallel");
    log.settings.push_back({on ? "--sequence-parallel" : "--no-sequence-parallel", "", "sequence_parallel"});
  }
}

void add_precision(const Statements& stated, Settings& settings) {
  if (!stated.text("fp8").empty() && !stated.off("fp8")) {
    settings.push_back({"--precision", "fp8", "fp8"});
  } else if (stated.on("bf16") || stated.on("fp16")) {
    const char* const type = stated.on("bf16") ? "bf16" : "fp16";
    settings.push_back({"--precision", type, type});
  } else if (stated.off("bf16") && stated.off("fp16")) {
    settings.push_back({"--precision", "fp32", "bf16, fp16"});
  } else if (stated.off("bf16")) {
    settings.push_back({"--precision", "fp16", "bf16 is off", true});
  }
}

void add_kernels(const Statements& stated, Settings& settings) {
  const std::string_view backend = stated.text("attention_backend");
  const bool flash = stated.on("use_flash_attn") || stated.on("use_flash_attn_v1") || stated.on("use_flash_attn_v2") ||
                     stated.on("use_flash_attn_triton");
  if (contains(backend, "unfused") || contains(backend, "local")) {
    settings.push_back({"--attention", "eager", "attention_backend"});
  } else if (stated.text("transformer_impl") == "transformer_engine") {
    settings.push_back({"--attention", "flash", "transformer_impl"});
  } else if (stated.has("use_flash_attn") || stated.has("use_flash_attn_v2")) {
    settings.push_back({"--attention", flash ? "flash" : "eager", "use_flash_attn"});
  }
  if (stated.has("overlap_grad_reduce")) {
    const bool any = stated.on("overlap_grad_reduce") || stated.on("tp_comm_overlap") || stated.on("use_torch_fsdp2");
    settings.push_back({any ? "--overlap" : "--no-overlap", "", "overlap_grad_reduce, tp_comm_overlap"});
  }
  if (stated.text("optimizer") == "sgd") settings.push_back({"--optimizer", "sgd", "optimizer"});
  if (contains(stated.text("optimizer"), "muon")) settings.push_back({"--optimizer", "muon", "optimizer"});
}

void add_routing(const Statements& stated, Settings& settings) {
  if (stated.count("num_experts") <= 1) return;
  if (stated.on("moe_router_force_load_balancing")) {
    settings.push_back({"--routing", "balanced", "moe_router_force_load_balancing"});
  } else if (stated.has("moe_expert_capacity_factor")) {
    const bool capped = stated.number("moe_expert_capacity_factor").has_value();
    settings.push_back({"--routing", capped ? "capacity" : "dropless", "moe_expert_capacity_factor"});
  }
}

/// Sequence parallelism came with `recompute_granularity`, and flash attention and the overlaps after it.
void add_age(const Statements& stated, TrainingLog& log) {
  const bool old_names = stated.has("checkpoint_activations") || log.timers.contains("backward-params-all-reduce");
  if (!old_names || stated.has("recompute_granularity")) return;
  Settings& settings = log.settings;
  constexpr const char* kReason = "the log is from an early Megatron";
  settings.push_back({"--no-sequence-parallel", "", kReason, true});
  settings.push_back({"--attention", "eager", kReason, true});
  settings.push_back({"--no-overlap", "", kReason, true});
}

}  // namespace

void interpret_megatron(const Statements& stated, TrainingLog& log) {
  if (stated.has("deepspeed")) log.format = LogFormat::MegatronDeepSpeed;
  const bool deepspeed = log.format == LogFormat::MegatronDeepSpeed && !stated.off("deepspeed");
  log.settings.push_back({"--framework", deepspeed ? "deepspeed" : "megatron", "its format"});
  add_degrees(stated, log.settings);
  add_zero(stated, deepspeed, log.settings);
  add_memory_savers(stated, log);
  add_precision(stated, log.settings);
  add_kernels(stated, log.settings);
  add_routing(stated, log.settings);
  add_age(stated, log);
  if (stated.has("mtp_num_layers") && stated.count("mtp_num_layers") == 0) {
    log.settings.push_back({"--no-mtp", "", "mtp_num_layers"});
  }
  find_megatron_model(stated, log);
}

}  // namespace caravan::importers::logs
