#include "launch/subject.h"

namespace caravan::launch {
namespace {

using cluster::Precision;

void add_model_parallelism(const Subject& subject, Json& config) {
  const layout::Layout& layout = subject.layout;
  subject.refuse_if(layout.sequence_parallel, "sequence parallelism, which AutoTP lacks", "--no-sequence-parallel");
  if (layout.tp > 1) config.set("tensor_parallel", Json::object({{"autotp_size", layout.tp}}));
  if (layout.ep == 1) return;
  subject.refuse_if(!subject.is_family({"mixtral", "qwen3_moe", "qwen3_5_moe_text", "deepseek_v2", "deepseek_v3"}),
                    fmt::format("--ep above 1 for {}, which AutoEP has no preset for", subject.model.family), "--ep 1");
  subject.refuse_if(layout.tp > 1 && layout.offload != layout::Offload::None, "an offload with both --tp and --ep",
                    "--tp 1");
  const std::string& family = subject.model.family;
  config.set("expert_parallel",
             Json::object({{"enabled", true},
                           {"autoep_size", layout.ep},
                           {"preset_model", family == "qwen3_5_moe_text" ? "qwen3_5_moe" : family}}));
}

}  // namespace

void require_transformers_trainer(const Subject& subject) {
  const layout::Layout& layout = subject.layout;
  const framework::Software& software = subject.software;
  subject.refuse_if(layout.pp > 1, fmt::format("--pp {}, which needs a model written as a pipeline", layout.pp),
                    "--pp 1");
  subject.refuse_if(layout.cp > 1, fmt::format("--cp {}", layout.cp), "--cp 1");
  subject.refuse_if(layout.recompute == layout::Recompute::Selective, "--recompute selective",
                    "--recompute full or none");
  subject.refuse_if(subject.recomputes_partly(), "--recomputed-per-chunk",
                    "--recomputed-per-chunk " + join(subject.plan.layers_per_chunk, ","));
  subject.refuse_if(layout.offloads(layout::Offload::Optimizer) && layout.zero == 0,
                    "an offloaded optimizer with --zero 0", "--zero 1");
  subject.refuse_if(!subject.model.predictors.empty(), "multi-token prediction", "--no-mtp");
  subject.refuse_if(software.precision == Precision::Fp8, "--precision fp8", "--precision bf16");
  subject.refuse_if(software.routing == framework::Routing::Capacity && subject.model.experts() > 0,
                    "--routing capacity", "--routing dropless");
  subject.refuse_if(software.optimizer != framework::Optimizer::AdamW,
                    fmt::format("--optimizer {}", name_of(software.optimizer)), "--optimizer adamw");
  if (const auto moments = software.state_precision; moments && moments != framework::StatePrecision::Fp32) {
    subject.refuse(fmt::format("--state-precision {}", name_of(*moments)), "plan again with --state-precision fp32");
  }
}

Json zero_section(const Subject& subject) {
  const layout::Layout& layout = subject.layout;
  Json zero = Json::object({{"stage", layout.zero}});
  if (layout.zero > 0) zero.set("overlap_comm", subject.software.overlap);
  if (layout.offloads(layout::Offload::Optimizer)) {
    zero.set("offload_optimizer", Json::object({{"device", "cpu"}, {"pin_memory", true}}));
  }
  if (layout.zero < 3) return zero;
  zero.set("stage3_gather_16bit_weights_on_model_save", true);
  // Ranks hang if each gathers only the experts that its own tokens chose, so the experts are gathered as one.
  if (subject.model.experts() > 0 && layout.ep == 1) {
    zero.set("leaf_module", Json::object({{"name_suffixes", std::vector<std::string>{"experts"}}}));
  }
  return zero;
}

Launch to_deepspeed(const Subject& subject) {
  const layout::Layout& layout = subject.layout;
  const framework::Software& software = subject.software;
  if (software.method != framework::Method::Full) {
    subject.refuse(fmt::format("--method {}", name_of(software.method)), "use --to trl, which runs on DeepSpeed");
  }
  require_transformers_trainer(subject);
  subject.refuse_if(layout.offloads(layout::Offload::Activations), "offloaded activations",
                    "--offload none or optimizer");
  subject.refuse_if(software.loss_chunks.value_or(1) > 1, "--loss-chunks above 1", "--loss-chunks 1");

  Json config =
      Json::object({{"train_batch_size", subject.job.global_batch},
                    {"train_micro_batch_size_per_gpu", layout.micro_batch},
                    {"gradient_accumulation_steps", layout.micro_batches(subject.job)},
                    {"gradient_clipping", 1.0},
                    {"bf16", Json::object({{"enabled", software.precision == Precision::Bf16}})},
                    {"fp16", Json::object({{"enabled", software.precision == Precision::Fp16}})},
                    {"optimizer", Json::object({{"type", "AdamW"}, {"params", Json::object({{"lr", 1e-5}})}})},
                    {"zero_optimization", zero_section(subject)}});
  if (software.gradient_precision) {
    config.set("data_types", Json::object({{"grad_accum_dtype", name_of(*software.gradient_precision)}}));
  }
  add_model_parallelism(subject, config);

  Launch launch{config.indented() + '\n'};
  launch.parts.set("config", config);
  launch.notes.push_back(fmt::format("your script must feed sequences of {} tokens to {}, with {} attention",
                                     subject.job.seq, counted(subject.job.gpus, "rank"), name_of(software.attention)));
  if (layout.recompute == layout::Recompute::Full) {
    launch.notes.emplace_back(
        "the plan needs --recompute full, which DeepSpeed leaves to the model: call "
        "model.gradient_checkpointing_enable(), or use --to trl, which does");
  }
  return launch;
}

}  // namespace caravan::launch
