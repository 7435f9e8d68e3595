#include "launch/deepspeed.h"
#include "launch/target.h"
#include "model/family.h"
#include "model/hub_id.h"

namespace caravan::launch {
namespace {

using cluster::Precision;
using framework::Method;

/// The arguments of LoraConfig that say what is adapted.
std::string lora_targets(const Export& planned) {
  const std::vector<std::string>& wanted = planned.software.lora_targets;
  const bool experts = planned.model.experts() > 0;
  // transformers keeps a layer's experts in two tensors, which are not linear modules.
  if (wanted.empty() && experts) {
    planned.refuse_if(!planned.model.find<model::Moe>()->gated, "LoRA on two-matrix experts",
                      "--lora-targets q_proj,v_proj");
    return R"(target_modules="all-linear", target_parameters=["experts.gate_up_proj", "experts.down_proj"])";
  }
  if (wanted.empty()) return R"(target_modules="all-linear")";
  planned.refuse_if(model::family_of(planned.model).fused_qkv, "--lora-targets for a family that fuses its projections",
                    "--lora-targets all");
  std::vector<std::string> modules;
  for (const std::string& name : wanted) {
    planned.refuse_if(experts && (name == "gate_proj" || name == "up_proj" || name == "down_proj"),
                      fmt::format("LoRA on the experts' {} by name", name), "--lora-targets all");
    modules.push_back(python_text(name));
  }
  return fmt::format("target_modules=[{}]", join(modules));
}

std::string adapters(const Export& planned) {
  if (planned.software.method == Method::Full) return "None";
  const int rank = planned.software.lora_rank;
  return fmt::format(R"(peft.LoraConfig(task_type="CAUSAL_LM", r={}, lora_alpha={}, {}))", rank, 2 * rank,
                     lora_targets(planned));
}

std::string quantization(const Export& planned, std::string_view dtype) {
  if (planned.software.method != Method::Qlora) return "None";
  planned.refuse_if(planned.model.experts() > 0, "--method qlora for experts, which bitsandbytes leaves unquantized",
                    "--method lora");
  // ZeRO-3 shards only weights that are stored as floating-point numbers.
  return fmt::format(R"(transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype="{0}",
        bnb_4bit_quant_storage="{1}",
    ))",
                     dtype, planned.layout.zero == 3 ? dtype : "uint8");
}

std::string deepspeed_config(const Export& planned) {
  if (planned.layout.zero == 0) return "None";
  const Json automatic = Json::object({{"enabled", "auto"}});
  Json config = Json::object({{"train_batch_size", "auto"},
                              {"train_micro_batch_size_per_gpu", "auto"},
                              {"gradient_accumulation_steps", "auto"},
                              {"gradient_clipping", "auto"},
                              {"bf16", automatic},
                              {"fp16", automatic},
                              {"zero_optimization", zero_section(planned)}});
  if (const auto precision = planned.software.gradient_precision) {
    config.set("data_types", Json::object({{"grad_accum_dtype", name_of(*precision)}}));
  }
  return fmt::format("json.loads(\"\"\"{}\"\"\")", config.indented());
}

constexpr std::string_view kScript = R"({heading}#
# Save it as train.py, and run on every node:
#   {torchrun} train.py --model FOLDER_OR_ID --dataset FOLDER_OR_ID
{imports}

MODEL = {model}
REVISION = {revision}
RANKS = {ranks}
DEEPSPEED = {deepspeed}


def adapters():
    return {adapters}


def quantization():
    return {quantization}


def settings(output, **others):
    return trl.SFTConfig(
        output_dir=output,
        max_length={seq},
        packing=True,
        packing_strategy="wrapped",
        per_device_train_batch_size={micro_batch},
        gradient_accumulation_steps={micro_batches},
        gradient_checkpointing={recompute},
        activation_offloading={offload},
        bf16={bf16},
        fp16={fp16},
        learning_rate={rate},
        deepspeed=DEEPSPEED,
        **others,
    )


def trainer(model, dataset, args):
    revision = REVISION if model == MODEL else None
    # DeepSpeed shards the weights as they load only if the settings exist by then.
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        model, revision=revision, dtype="{dtype}", attn_implementation="{attention}", quantization_config=quantization()
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision) if revision else None
    return trl.SFTTrainer(
        model=loaded, args=args, train_dataset=dataset, processing_class=tokenizer, peft_config=adapters()
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default=MODEL, required=MODEL is None)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--output", default="output")
    parser.add_argument("--resume", action="store_true", help="from the last checkpoint in --output, if there is one")
    options = parser.parse_args()
    args = settings(options.output)
    if args.world_size != RANKS:
        parser.error(f"the plan's batch and memory assume {{RANKS}} ranks, not {{args.world_size}}")
    run = trainer(options.model, datasets.load_dataset(options.dataset, split="train"), args)
    run.train(resume_from_checkpoint=options.resume and any(pathlib.Path(options.output).glob("checkpoint-*")))
    run.save_model()


if __name__ == "__main__":
    main()
)";

Launch to_trl(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  const framework::Software& software = planned.software;
  if (planned.config.is_description) planned.refuse("a model described in TOML", "plan again from a config.json");
  planned.refuse_if(layout.tp > 1, fmt::format("--tp {}", layout.tp), "--tp 1 --pp 1 --cp 1 --ep 1 --etp 1");
  planned.refuse_if(layout.ep * layout.etp > 1, "--ep or --etp above 1", "--tp 1 --pp 1 --cp 1 --ep 1 --etp 1");
  require_transformers_trainer(planned);
  planned.refuse_if(software.gradient_precision.value_or(Precision::Fp32) != Precision::Fp32 && layout.zero == 0,
                    "16-bit gradients with --zero 0", "--gradient-precision fp32");
  planned.refuse_if(!software.overlap && layout.zero == 0 && planned.job.gpus > 1, "--no-overlap with --zero 0",
                    "--overlap");

  const bool full = software.method == Method::Full;
  const bool bf16 = software.precision == Precision::Bf16;
  const bool fp16 = software.precision == Precision::Fp16;
  // Without DeepSpeed nothing else keeps an fp32 copy of the trained weights.
  const std::string_view dtype = full && layout.zero == 0 ? "float32"
                                 : bf16                   ? "bfloat16"
                                 : fp16                   ? "float16"
                                                          : "float32";
  const std::string imports =
      fmt::format("import argparse\n{}import pathlib\n\nimport datasets\n{}import transformers\nimport trl",
                  layout.zero > 0 ? "import json\n" : "", full ? "" : "import peft\n");
  const auto id = model::HubId::parse(planned.config.name);
  const std::string& source = id ? id->repository : planned.config.folder;
  const bool has_revision = id && id->revision != model::HubId::kMain;
  // It starts from pretrained weights, and by itself takes the balancing loss that `default_balancing` gives for those.
  return {fmt::format(
      kScript, fmt::arg("heading", planned.heading()), fmt::arg("torchrun", planned.torchrun()),
      fmt::arg("imports", imports), fmt::arg("model", source.empty() ? "None" : python_text(source)),
      fmt::arg("revision", has_revision ? python_text(id->revision) : "None"), fmt::arg("ranks", planned.job.gpus),
      fmt::arg("deepspeed", deepspeed_config(planned)), fmt::arg("adapters", adapters(planned)),
      fmt::arg("quantization", quantization(planned, dtype)), fmt::arg("seq", planned.job.seq),
      fmt::arg("micro_batch", layout.micro_batch), fmt::arg("micro_batches", layout.micro_batches(planned.job)),
      fmt::arg("recompute", python_flag(layout.recompute == layout::Recompute::Full)),
      fmt::arg("offload", python_flag(layout.offloads(layout::Offload::Activations))),
      fmt::arg("bf16", python_flag(bf16)), fmt::arg("fp16", python_flag(fp16)),
      fmt::arg("rate", full ? "2e-5" : "2e-4"), fmt::arg("dtype", dtype),
      fmt::arg("attention", software.attention == framework::AttentionKernel::Eager ? "eager" : "sdpa"))};
}

JobStep trl_step(const Export& planned, const std::string& launch) {
  return {.usage = "--model FOLDER_OR_ID --dataset FOLDER_OR_ID --output FOLDER",
          .command = planned.torchrun() + R"( "$files/train.py" --resume "$@")",
          .files = {{"train.py", launch}}};
}

CloudSetup trl_on_cloud(const CloudRun& run) {
  return {"pip install trl peft bitsandbytes deepspeed\n",
          fmt::format(R"(--model {} --dataset "$DATA" --output /checkpoints)",
                      run.weights.empty() ? R"("${MODEL:?give --env MODEL=ID}")" : bash_text(run.weights)),
          fmt::format("the prediction is for {} with a checkpoint every {}; set both in the task's train.py",
                      counted(run.steps, "step"), with_commas(run.checkpoint_every)),
          true};
}

}  // namespace

Target trl_target() {
  return {.name = "trl",
          .help = "a Python script",
          .write = to_trl,
          .runner = Runner{trl_step, trl_on_cloud},
          .profile = "trl",
          .handles = std::vector<Handled>{{"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute", {"full"}},
                                          {"--offload"},
                                          {"--precision", {"fp16", "fp32"}},
                                          {"--attention"},
                                          {"--overlap"},
                                          {"--method"},
                                          {"--lora-rank"},
                                          {"--lora-targets"},
                                          {"--state-precision", {"fp32"}},
                                          {"--gradient-precision"},
                                          {"--compile"},
                                          {"--fused-loss"}},
          .is_chosen_on_gpus = true,
          .loads_weights = true};
}

}  // namespace caravan::launch
