#include "launch/deepspeed/reader.h"

#include <algorithm>

#include "base/spelling.h"
#include "base/text.h"

namespace caravan::launch::deepspeed {
namespace {

using cluster::Precision;
using framework::Optimizer;
using framework::Software;
using layout::Layout;
using plan::ProblemRequest;

constexpr std::string_view kHarmless =
    "aio autotuning.results_dir checkpoint comet comms_logger csv_monitor dataloader_drop_last dump_state "
    "flops_profiler gradient_clipping gradient_predivide_factor log_level memory_breakdown optimizer.params "
    "prescale_gradients scheduler steps_per_print tensorboard timers wall_clock_breakdown wandb "
    "zero_allow_untested_optimizer zero_force_ds_cpu_optimizer fp16.auto_cast fp16.consecutive_hysteresis "
    "fp16.hysteresis fp16.initial_scale_power fp16.loss_scale fp16.loss_scale_window fp16.min_loss_scale "
    "expert_parallel.preset_model tensor_parallel.vocab_parallel_embedding tensor_parallel.vocab_parallel_lm_head";
constexpr std::string_view kHarmlessToZero =
    "gather_16bit_weights_on_model_save ignore_unused_parameters leaf_module load_from_fp32_weights "
    "offload_optimizer.pin_memory offload_param.pin_memory round_robin_gradients "
    "stage3_gather_16bit_weights_on_model_save stage3_gather_fp16_weights_on_model_save";

std::optional<Precision> read_precision(NamedValues& values, std::string_view section) {
  const std::string bf16 = dotted(section, values.has_section(dotted(section, "bfloat16")) ? "bfloat16" : "bf16");
  const std::string fp16 = dotted(section, "fp16");
  const auto is_bf16 = values.flag(bf16 + ".enabled");
  const auto is_fp16 = values.flag(fp16 + ".enabled");
  if (is_bf16 == true && is_fp16 == true) throw InputError("{} turns on both bf16 and fp16", quote(values.source()));
  if (is_bf16 == true) return Precision::Bf16;
  if (is_fp16 == true) return Precision::Fp16;
  const bool is_open = (!is_bf16 && values.has_section(bf16)) || (!is_fp16 && values.has_section(fp16));
  return is_open ? std::nullopt : std::optional(Precision::Fp32);
}

void read_zero(NamedValues& values, const std::string& zero, Engine& engine) {
  const auto at = [&](std::string_view key) { return dotted(zero, key); };
  // Early releases took `true` for stage 1.
  engine.stage = values.count(at("stage"), 0).value_or(values.flag(zero).value_or(false) ? 1 : 0);
  if (values.is_auto(at("stage"))) values.doubt(at("stage"));
  engine.overlaps = values.flag(at("overlap_comm")).value_or(engine.stage == 3);
  const auto device = values.text(at("offload_optimizer.device"));
  engine.offloads_optimizer = (device || values.flag(at("cpu_offload")) == true) && engine.stage > 0;
  if (device && device != "cpu") values.doubt(at("offload_optimizer.device"));
  if (!engine.offloads_optimizer) values.pass_over(at("offload_optimizer"));
  if (engine.stage < 3 || !values.has(at("offload_param.device"))) values.pass_over(at("offload_param"));

  // The prediction allows for buffers up to these sizes.
  for (const auto& [key, most] : {std::pair{"reduce_bucket_size", 5e8},
                                  {"allgather_bucket_size", 5e8},
                                  {"sub_group_size", 1e9},
                                  {"stage3_prefetch_bucket_size", 5e8},
                                  {"stage3_param_persistence_threshold", 1e6},
                                  {"stage3_max_live_parameters", 1e9},
                                  {"stage3_max_reuse_distance", 1e9},
                                  {"zero_hpz_partition_size", 1},
                                  {"offload_optimizer.ratio", 1}}) {
    if (values.number(at(key)) > most) values.doubt(at(key));
  }
  if (values.number(at("offload_optimizer.ratio")).value_or(1) < 1) values.doubt(at("offload_optimizer.ratio"));
  for (const char* const key :
       {"allgather_partitions", "contiguous_gradients", "memory_efficient_linear", "reduce_scatter"}) {
    if (values.flag(at(key)) == false) values.doubt(at(key));
  }
  for (const std::string_view key : split(kHarmlessToZero, ' ')) values.pass_over(at(key));
}

void read_model_parallelism(NamedValues& values, plan::StatedRun& run) {
  if (const int tp = values.count("tensor_parallel.autotp_size", 0).value_or(0); tp > 1) {
    run.state(&Layout::tp, tp, {"tensor_parallel.autotp_size"});
    run.state(&Layout::sequence_parallel, false, {"tensor_parallel.autotp_size"});
  }
  if (values.count("sequence_parallel_size") > 1) values.doubt("sequence_parallel_size");
  if (values.flag("expert_parallel.enabled") != true) return values.pass_over("expert_parallel");
  run.state(&Layout::ep, values.count("expert_parallel.autoep_size").value_or(1), {"expert_parallel.autoep_size"});
  if (values.flag("expert_parallel.use_grouped_mm") == false)
    run.state(&Software::grouped_gemm, false, {"expert_parallel.use_grouped_mm"});
  if (values.text("expert_parallel.comm_backend") == "deepep")
    run.state(&Software::dispatch, framework::Dispatch::DeepEp, {"expert_parallel.comm_backend"});
}

/// Any two of the three sizes give the third, and a size that is left out beside only one other is 1.
void read_batch(NamedValues& values, const Field& config, std::optional<int> gpus, plan::StatedRun& run) {
  const auto total = values.count("train_batch_size");
  auto micro = values.count("train_micro_batch_size_per_gpu");
  auto passes = values.count("gradient_accumulation_steps");
  const auto is_left_out = [&](std::string_view key) { return !config[key].present(); };
  if (is_left_out("gradient_accumulation_steps") &&
      (is_left_out("train_batch_size") || is_left_out("train_micro_batch_size_per_gpu")))
    passes = 1;
  if (total && passes && !micro && gpus) {
    const double each = static_cast<double>(*total) / *gpus / *passes;
    if (each != static_cast<int>(each)) {
      throw InputError("{}: train_batch_size {} is not a multiple of {} x {}", quote(values.source()), *total,
                       counted(*gpus, "rank"), counted(*passes, "accumulation step"));
    }
    micro = static_cast<int>(each);
  }
  if (micro) run.state(&Layout::micro_batch, *micro, {"train_micro_batch_size_per_gpu"});
  // DeepSpeed counts every rank towards the total, although tensor-parallel ones share their sequences.
  const int tp = std::max(1, values.count("tensor_parallel.autotp_size", 0).value_or(1));
  const double product = micro && passes && gpus ? static_cast<double>(*gpus) * *micro * *passes : 0;
  const bool is_product = product > 0 && (!total || product == *total);
  if (!is_product && product > 0 && product / tp != *total) values.doubt("gradient_accumulation_steps");
  run.state_count(&ProblemRequest::global_batch, is_product ? product / tp : total.value_or(0), {"train_batch_size"});
}

void read_our_section(const Field& ours, StatedLaunch& stated) {
  plan::StatedRun& run = stated.run;
  if (const Field fields = ours.any_of({"config", "description"}); fields.present()) {
    stated.config = {Field::parse_json(fields.text(), fields.where()), printable(ours["model"].text("model")), "",
                     !ours["config"].present()};
  } else if (ours["model"].present()) {
    run.state(&ProblemRequest::model, ours["model"].text(), {"caravan.model"});
  }
  if (ours["seq"].present()) run.state_count(&ProblemRequest::seq, ours["seq"].number(1, 1e9), {"caravan.seq"});
  if (ours["recompute"].present())
    run.state(&Layout::recompute, ours["recompute"].choice<layout::Recompute>(), {"caravan.recompute"});
  if (ours["attention"].present())
    run.state(&Software::attention, ours["attention"].choice<framework::AttentionKernel>(), {"caravan.attention"});
  run.state_flags(ours["assumes"].text(""), {"caravan.assumes"});
  ours.refuse_keys_but({"config", "description", "gpus", "model"});
}

}  // namespace

Engine read_engine(NamedValues& values, std::string_view section) {
  const auto at = [&](std::string_view key) { return dotted(section, key); };
  Engine engine{.precision = read_precision(values, section)};
  read_zero(values, at("zero_optimization"), engine);
  if (const auto type = values.text(at("data_types.grad_accum_dtype"))) {
    if (is_among(*type, {"fp32", "bf16", "fp16"})) {
      engine.gradient_precision = parse_name<Precision>(*type, "grad_accum_dtype");
    } else {
      values.doubt(at("data_types.grad_accum_dtype"));
    }
  }
  const std::string optimizer = to_lower(values.text(at("optimizer.type")).value_or(""));
  if (is_among(optimizer, {"adam", "adamw", "muon", "sgd"})) {
    engine.optimizer = optimizer == "muon" ? Optimizer::Muon : optimizer == "sgd" ? Optimizer::Sgd : Optimizer::AdamW;
  } else if (!optimizer.empty()) {
    values.doubt(at("optimizer.type"));
  }
  for (const char* const key : {"amp", "autotuning", "curriculum_learning", "data_efficiency", "elasticity",
                                "hybrid_engine", "nebula", "torch_autocast"}) {
    if (values.flag(at(dotted(key, "enabled"))) == false) values.pass_over(at(key));
  }
  for (const std::string_view key : split(kHarmless, ' ')) values.pass_over(at(key));
  return engine;
}

std::optional<StatedLaunch> read(const LaunchText& launch) {
  const std::string_view text = trim(launch.text);
  if (!text.starts_with('{') && !text.starts_with("//") && !text.starts_with("/*")) return std::nullopt;
  const Field config = Field::parse_json(launch.text, launch.path);
  // The Trainer's record of a run has a train_batch_size too.
  if (!config.any_of({"train_batch_size", "train_micro_batch_size_per_gpu", "zero_optimization"}).present() ||
      config["log_history"].present())
    return std::nullopt;
  NamedValues values(launch.path);
  values.set_json("", config);

  StatedLaunch stated;
  plan::StatedRun& run = stated.run;
  const auto planned_gpus = values.count("caravan.gpus");
  if (planned_gpus) run.state(&ProblemRequest::gpus, *planned_gpus, {"caravan.gpus"});
  if (config["caravan"].present()) read_our_section(config["caravan"], stated);
  values.pass_over("caravan");

  const Engine engine = read_engine(values, "");
  run.state(&Layout::zero, engine.stage, {"zero_optimization.stage"});
  run.state(&Software::overlap, engine.overlaps, {"zero_optimization.overlap_comm"});
  if (engine.offloads_optimizer)
    run.state(&Layout::offload, layout::Offload::Optimizer, {"zero_optimization.offload_optimizer"});
  if (engine.precision) run.state(&Software::precision, *engine.precision, {"bf16.enabled and fp16.enabled"});
  if (engine.gradient_precision)
    run.state(&Software::gradient_precision, engine.gradient_precision, {"data_types.grad_accum_dtype"});
  if (engine.optimizer) run.state(&Software::optimizer, *engine.optimizer, {"optimizer.type"});
  read_model_parallelism(values, run);
  read_batch(values, config, launch.gpus ? launch.gpus : planned_gpus, run);
  stated.unread = values.unread([](std::string_view name) { return name.starts_with('_'); });
  return stated;
}

}  // namespace caravan::launch::deepspeed
