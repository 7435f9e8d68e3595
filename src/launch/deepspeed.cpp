#include "launch/deepspeed.h"

#include <map>

#include "launch/runners.h"

namespace caravan::launch {
namespace {

using cluster::Precision;

void add_model_parallelism(const Export& planned, Json& config) {
  const layout::Layout& layout = planned.layout;
  planned.refuse_if(layout.sequence_parallel, "sequence parallelism, which AutoTP lacks", "--no-sequence-parallel");
  if (layout.tp > 1) config.set("tensor_parallel", Json::object({{"autotp_size", layout.tp}}));
  if (layout.ep == 1) return;
  // AutoEP knows families by name.
  const std::map<std::string, std::string> presets{{"deepseek_v2", "deepseek_v2"},
                                                   {"deepseek_v3", "deepseek_v3"},
                                                   {"mixtral", "mixtral"},
                                                   {"qwen3_5_moe_text", "qwen3_5_moe"},
                                                   {"qwen3_moe", "qwen3_moe"}};
  const std::string& family = planned.model.family;
  planned.refuse_if(!presets.contains(family),
                    fmt::format("--ep above 1 for {}, which AutoEP has no preset for", family), "--ep 1");
  planned.refuse_if(layout.tp > 1 && layout.offload != layout::Offload::None, "an offload with both --tp and --ep",
                    "--tp 1");
  config.set("expert_parallel",
             Json::object({{"enabled", true}, {"autoep_size", layout.ep}, {"preset_model", presets.at(family)}}));
}

Launch to_deepspeed(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  const framework::Software& software = planned.software;
  if (software.method != framework::Method::Full) {
    planned.refuse(fmt::format("--method {}", name_of(software.method)), "use --to trl, which runs on DeepSpeed");
  }
  require_transformers_trainer(planned);
  planned.refuse_if(layout.offloads(layout::Offload::Activations), "offloaded activations",
                    "--offload none or optimizer");

  Json config =
      Json::object({{"train_batch_size", planned.job.global_batch},
                    {"train_micro_batch_size_per_gpu", layout.micro_batch},
                    {"gradient_accumulation_steps", layout.micro_batches(planned.job)},
                    {"gradient_clipping", 1.0},
                    {"bf16", Json::object({{"enabled", software.precision == Precision::Bf16}})},
                    {"fp16", Json::object({{"enabled", software.precision == Precision::Fp16}})},
                    {"optimizer", Json::object({{"type", "AdamW"}, {"params", Json::object({{"lr", 1e-5}})}})},
                    {"zero_optimization", zero_section(planned)}});
  if (software.gradient_precision) {
    config.set("data_types", Json::object({{"grad_accum_dtype", name_of(*software.gradient_precision)}}));
  }
  add_model_parallelism(planned, config);

  Launch launch{config.indented() + '\n'};
  launch.config = config;
  launch.notes.push_back(fmt::format("your script must feed sequences of {} tokens to {}, with {} attention",
                                     planned.job.seq, counted(planned.job.gpus, "rank"), name_of(software.attention)));
  if (layout.recompute == layout::Recompute::Full) {
    launch.notes.emplace_back(
        "the plan needs --recompute full, which DeepSpeed leaves to the model: call "
        "model.gradient_checkpointing_enable(), or use --to trl, which does");
  }
  return launch;
}

JobStep deepspeed_step(const Export& planned, const std::string& launch) {
  JobStep step = script_step(planned);
  step.command += R"( --deepspeed_config "$files/deepspeed.json")";
  step.files = {{"deepspeed.json", launch}};
  step.notes = {"your script must take --deepspeed_config, and save and resume by itself"};
  return step;
}

}  // namespace

void require_transformers_trainer(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  planned.refuse_if(layout.pp > 1, fmt::format("--pp {}, which needs a model written as a pipeline", layout.pp),
                    "--pp 1");
  planned.refuse_if(layout.recompute == layout::Recompute::Selective, "--recompute selective",
                    "--recompute full or none");
  planned.refuse_if(planned.recomputes_partly(), "--recomputed-per-chunk",
                    "--recomputed-per-chunk " + join(planned.plan.layers_per_chunk, ","));
  planned.refuse_if(layout.offloads(layout::Offload::Optimizer) && layout.zero == 0,
                    "an offloaded optimizer with --zero 0", "--zero 1");
  planned.refuse_if(!planned.model.mtp_layers.empty(), "multi-token prediction", "--no-mtp");
}

Json zero_section(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  Json zero = Json::object({{"stage", layout.zero}});
  if (layout.zero > 0) zero.set("overlap_comm", planned.software.overlap);
  if (layout.offloads(layout::Offload::Optimizer)) {
    zero.set("offload_optimizer", Json::object({{"device", "cpu"}, {"pin_memory", true}}));
  }
  if (layout.zero < 3) return zero;
  zero.set("stage3_gather_16bit_weights_on_model_save", true);
  // Ranks hang if each gathers only the experts that its own tokens chose, so the experts are gathered as one.
  if (planned.model.experts() > 0 && layout.ep == 1) {
    zero.set("leaf_module", Json::object({{"name_suffixes", std::vector<std::string>{"experts"}}}));
  }
  return zero;
}

Target deepspeed_target() {
  return {.name = "deepspeed",
          .help = "a JSON config",
          .write = to_deepspeed,
          .runner = Runner{.step = deepspeed_step, .on_cloud = script_on_cloud, .takes_generic_plans = false},
          .profile = "deepspeed",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--ep"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute", {"full"}},
                                          {"--offload", {"optimizer"}},
                                          {"--precision", {"fp16", "fp32"}},
                                          {"--attention"},
                                          {"--dispatch", {"flat", "alltoall"}},
                                          {"--overlap"},
                                          {"--state-precision", {"fp32"}},
                                          {"--gradient-precision"},
                                          {"--loss-chunks", {"1"}}}};
}

}  // namespace caravan::launch
