#include "launch/trl/script.h"

#include "launch/deepspeed/config.h"
#include "launch/trl/arguments.h"
#include "model/family.h"
#include "model/hub_id.h"
#include "model/totals.h"

namespace caravan::launch::trl {
namespace {

using framework::Method;

constexpr std::string_view kScript = R"py({heading}#
# Save it as train.py, and run on every node:
#   {torchrun} train.py --model FOLDER_OR_ID --dataset FILE_FOLDER_OR_ID
import argparse
import importlib.metadata
import importlib.util
import json
import os
import pathlib
import re
import sys

MODEL = {model}
REVISION = {revision}
{planned_model}RANKS = {ranks}
DEEPSPEED = {deepspeed}
# Each package, its oldest release that will do, and what else would help.
PACKAGES = [
{packages}]


def check_packages():
    def numbers(version):
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    for name, oldest, otherwise in PACKAGES:
        try:
            found = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            found = ""
        if numbers(found) < numbers(oldest):
            sys.exit(f"this launch needs {{name}} {{oldest}} or later: pip install '{{name}}>={{oldest}}'{{otherwise}}")
{needs_caravan}

if __name__ == "__main__":
    check_packages()

{imports}


def adapters():
    return {adapters}


def settings(output, **others):
{environment}    return trl.SFTConfig(
        output_dir=output,
{settings}        **others,
    )


{load}

def suit_to_data(args, sample, tokenizer):
    if "text" in sample and args.packing_strategy == "bfd":
        args.packing_strategy = "bfd_split"  # a long text goes on in the next sequence; a long chat is cut short
    if "messages" in sample and trl.is_conversational(sample):
        try:
            trl.get_training_chat_template(tokenizer, require_prefix_preservation=False)
            args.assistant_only_loss = True
        except ValueError:
            print("The chat template does not mark the assistant's turns, so all turns are trained.", file=sys.stderr)
{plain_loss}

def trainer(model, dataset, args):
    revision = REVISION if model == MODEL else None
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision)
    suit_to_data(args, next(iter(dataset)), tokenizer)
    loaded = load(model, revision, args)
{on_cpu}    run = {trainer}(
        model=loaded, args=args, train_dataset=dataset, processing_class=tokenizer, peft_config=adapters()
    )
{last_touches}    return run


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default=MODEL, required=MODEL is None)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--output", default="output")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--steps", type=int, default=-1, help="in the place of --epochs")
    parser.add_argument("--save-steps", type=int, default={save_steps}, help="between checkpoints")
    parser.add_argument("--keep", type=int, default=2, help="how many checkpoints")
    parser.add_argument("--resume", action="store_true", help="from the last checkpoint in --output, if there is one")
    options = parser.parse_args()
    args = settings(
        options.output,
        num_train_epochs=options.epochs,
        max_steps=options.steps,
        save_steps=options.save_steps,
        save_total_limit=options.keep,
    )
    if args.world_size != RANKS:
        parser.error(f"the plan's batch and memory assume {{RANKS}} ranks, not {{args.world_size}}")
    data = pathlib.Path(options.dataset)
    source, files = (str(data.absolute().parent), data.name) if data.is_file() else (options.dataset, None)
    run = trainer(options.model, datasets.load_dataset(source, data_files=files, split="train"), args)
    # The Trainer writes its state last, so a checkpoint that has it is whole.
    saved = [state.parent for state in pathlib.Path(options.output).glob("checkpoint-*/trainer_state.json")]
    last = max(saved, key=lambda folder: int(folder.name.split("-")[-1]), default=None)
    run.train(resume_from_checkpoint=str(last) if options.resume and last else None)
{save}

if __name__ == "__main__":
    main()
)py";

constexpr std::string_view kLoad = R"py(def quantization():
    return {quantization}


def placement(model, revision, args):
{placement}

def dequantization(model, revision):
    """Weights that are stored in MXFP4 or fp8 cannot be trained as they are."""
    stored = getattr(transformers.AutoConfig.from_pretrained(model, revision=revision), "quantization_config", {{}})
    kind = {{"mxfp4": transformers.Mxfp4Config, "fp8": transformers.FineGrainedFP8Config}}.get(stored.get("quant_method"))
    return kind and kind(dequantize=True)


def load(model, revision, args):
    return transformers.AutoModelForCausalLM.from_pretrained(
        model,
        revision=revision,
{loading}        quantization_config=quantization() or dequantization(model, revision),
        device_map=placement(model, revision, args),
        use_kernels=False,
    )
)py";

constexpr std::string_view kLoadSpread = R"py(def load(model, revision, args):
    """Each rank reads only its part."""
    return caravan.torch.parallelize(
        model,
{}        revision=revision,
{}        use_kernels=False,
    )
)py";

constexpr std::string_view kNeedsCaravan = R"py(    if importlib.util.find_spec("caravan") is None:
        sys.exit("this launch needs Caravan's Python package: pip install its checkout, or plan again with --ep 1")
)py";

constexpr std::string_view kSaveInShards =
    R"py(    run.save_model = lambda folder=args.output_dir, **_: loaded.save_pretrained(folder, distributed_checkpoint=True)
)py";

constexpr std::string_view kPlainLoss = R"py(

class PlainLossTrainer(trl.SFTTrainer):
    """SFTTrainer's own loss never holds all the logits. This takes the model's, which does."""

    def compute_loss(self, model, inputs, **others):
        if self.aux_loss_enabled:
            inputs["output_router_logits"] = True
        return transformers.Trainer.compute_loss(self, model, inputs, **others)
)py";

constexpr std::string_view kOnEachGpu = "    return {\"\": args.device}\n";

constexpr std::string_view kOnFirstRank =
    R"py(    """The first rank of a node loads the weights into the host's memory, and FSDP sends the others their shards."""
    return "meta" if args.local_process_index > 0 and args.distributed_state.distributed_type != "MULTI_CPU" else None
)py";

constexpr std::string_view kSpreadOverRanks =
    R"py(    """The model outgrows a node's host memory, so each rank loads only some of the layers."""
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(model, revision=revision)
        )
    layers = [name for name, module in empty.named_modules() if type(module).__name__ in empty._no_split_modules]
    owners = {name: index * args.world_size // len(layers) for index, name in enumerate(layers)}
    return {"": "cpu"} | {name: "cpu" if owner == args.process_index else "meta" for name, owner in owners.items()}


def shard(run):
    """Shards the model while it is empty, and fills each tensor from a rank that has loaded it."""

    def tensors():
        named = [*run.model.named_parameters(), *run.model.named_buffers()]
        return {name.replace("_orig_mod.", ""): tensor for name, tensor in named}

    device = run.args.device
    held = {name: tensor.data for name, tensor in tensors().items() if not tensor.is_meta}
    run.model.to("meta").tie_weights()
    run.accelerator.state.fsdp_plugin.cpu_ram_efficient_loading = False
    run.model = run.model_wrapped = run.accelerator.prepare(run.model)
    run.model.to_empty(device="cpu" if run.args.fsdp_config["cpu_offload"] else device)
    for name, tensor in tensors().items():
        owner = torch.tensor(run.args.process_index if name in held else -1, device=device)
        torch.distributed.all_reduce(owner, torch.distributed.ReduceOp.MAX)
        whole = held.pop(name) if name in held else torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        whole = whole.to(device, tensor.dtype).contiguous()
        torch.distributed.broadcast(whole, owner.item())
        if isinstance(tensor, torch.distributed.tensor.DTensor):
            part = torch.distributed.tensor.distribute_tensor(
                whole, tensor.device_mesh, tensor.placements, src_data_rank=None
            )
            tensor.data.to_local().copy_(part.to_local())
        else:
            tensor.data = whole
)py";

constexpr std::string_view kQuantizedOnHost =
    R"py(    """Even in 4 bits the model outgrows a GPU, so it waits in the host's memory until FSDP shards it."""
    return "cpu"
)py";

constexpr std::string_view kAdaptersInFp32 = R"py(    for weight in run.model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()  # TRL rounds the adapters of a quantized model to bf16
)py";

constexpr std::string_view kOnCpu = R"py(    if args.device.type == "cpu":  # where FlexAttention has no backward pass
        loaded.set_attn_implementation("sdpa" if loaded._supports_sdpa else "eager")
)py";

constexpr std::string_view kSave = "    run.save_model()\n";
constexpr std::string_view kGatherAndSave = R"py(    if run.is_fsdp_enabled:
        run.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    run.save_model()
)py";

/// Whether FSDP's first rank could not hold the model, as it does to load it and to save it in one piece.
bool outgrows_host(const Export& planned) {
  constexpr double kUsableShare = 0.7;
  const framework::Software& software = planned.software;
  const double each = software.method == Method::Full || software.precision == cluster::Precision::Fp32 ? 4 : 2;
  const Bytes whole(each * static_cast<double>(model::count_parameters(planned.model).total));
  // Under expert parallelism no rank loads it whole, and of a model with adapters none saves it.
  const bool is_held = planned.layout.ep > 1 ? software.method == Method::Full
                                             : uses_fsdp(planned.layout) && software.method != Method::Qlora;
  return is_held && whole > planned.cluster.host_memory * kUsableShare;
}

/// As the lines of a call in a function's body.
std::string lines_of(const std::vector<Argument>& arguments) {
  std::string lines;
  for (const auto& [name, value] : arguments) lines += fmt::format("        {}={},\n", name, value);
  return lines;
}

std::string call_or_none(std::string_view function, std::string_view first, const std::vector<Argument>& arguments) {
  return arguments.empty() ? "None" : fmt::format("{}(\n{}{}    )", function, first, lines_of(arguments));
}

std::string deepspeed_config(const Export& planned) {
  if (!uses_deepspeed(planned.layout)) return "None";
  deepspeed::Entries entries = deepspeed::zero_entries(planned.problem, planned.layout);
  for (const char* const path : {"train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps",
                                 "gradient_clipping", "bf16.enabled", "fp16.enabled"}) {
    entries.push_back({path, "auto"});
  }
  return fmt::format(R"(json.loads("""{}"""))", deepspeed::nested(entries).indented());
}

std::string packages(const Export& planned) {
  const framework::Software& software = planned.software;
  std::string lines;
  const auto add = [&](bool is_needed, std::string_view name, std::string_view oldest, std::string_view flags = "") {
    if (!is_needed) return;
    lines += fmt::format("    (\"{}\", \"{}\", \"{}{}\"),\n", name, oldest,
                         flags.empty() ? "" : ", or plan again with ", flags);
  };
  const bool is_8bit = software.state_precision == framework::StatePrecision::Int8;
  add(true, "trl", "1.20");
  add(true, "transformers", "5.27");
  add(true, "accelerate", "1.16");
  add(software.method != Method::Full, "peft", "0.22");
  add(uses_deepspeed(planned.layout), "deepspeed", "0.19", "--zero 0, 2 or 3");
  add(software.method == Method::Qlora, "bitsandbytes", "0.46", "--method lora");
  add(is_8bit && planned.layout.zero < 2, "bitsandbytes", "0.46", "--state-precision fp32");
  add(is_8bit && planned.layout.zero >= 2, "torchao", "0.11", "--state-precision fp32");
  return lines;
}

std::string environment(const Export& planned) {
  std::string lines;
  if (uses_fsdp(planned.layout)) lines += "    os.environ[\"ACCELERATE_USE_FSDP\"] = \"true\"  # read while loading\n";
  if (uses_fsdp(planned.layout) && planned.layout.offloads(layout::Offload::Optimizer))
    lines += "    os.environ[\"FSDP_OFFLOAD_PARAMS\"] = \"true\"  # starts gloo too, for the norm of the gradients\n";
  if (planned.software.precision == cluster::Precision::Fp32)
    lines += "    torch.set_float32_matmul_precision(\"high\")\n";
  return lines;
}

std::string settings(const Export& planned, const Arguments& arguments) {
  std::vector<Argument> all = arguments.settings;
  if (uses_fsdp(planned.layout)) {
    std::string entries;
    for (const auto& [name, value] : arguments.fsdp) entries += fmt::format("            \"{}\": {},\n", name, value);
    all.push_back({"fsdp_config", fmt::format(R"({{
{}            "cpu_ram_efficient_loading": {},
            "state_dict_type": "SHARDED_STATE_DICT",
        }})",
                                              entries, python_flag(planned.software.method != Method::Qlora))});
  }
  if (!arguments.parallelism.empty()) {
    std::vector<std::string> sizes;
    for (const auto& [name, value] : arguments.parallelism) sizes.push_back(name + '=' + value);
    all.push_back({"parallelism_config", fmt::format("accelerate.ParallelismConfig({})", join(sizes))});
  }
  all.insert(all.end(), {{"deepspeed", "DEEPSPEED"},
                         {"ddp_find_unused_parameters", "False"},
                         {"packing", "True"},
                         {"packing_strategy", is_recurrent(planned.model) ? R"("wrapped")" : R"("bfd")"},
                         {"pad_to_multiple_of", std::to_string(planned.job.seq)},
                         {"learning_rate", planned.software.method == Method::Full ? "2e-5" : "2e-4"}});
  return lines_of(all);
}

std::string_view placement(const Export& planned) {
  if (!uses_fsdp(planned.layout)) return kOnEachGpu;
  if (planned.software.method != Method::Qlora) return outgrows_host(planned) ? kSpreadOverRanks : kOnFirstRank;
  // With the scales, the embeddings and room to quantize in.
  const Bytes quantized(0.65 * static_cast<double>(model::count_parameters(planned.model).total));
  return planned.layout.zero == 3 && quantized > planned.cluster.accelerator.memory ? kQuantizedOnHost : kOnEachGpu;
}

std::string load(const Export& planned, const Arguments& arguments) {
  if (planned.layout.ep > 1)
    return fmt::format(kLoadSpread, lines_of(arguments.spreading), lines_of(arguments.loading));
  return fmt::format(
      kLoad, fmt::arg("placement", placement(planned)), fmt::arg("loading", lines_of(arguments.loading)),
      fmt::arg("quantization", call_or_none("transformers.BitsAndBytesConfig", "", arguments.quantization)));
}

std::string imports(const Export& planned) {
  std::vector<std::string> lines;
  for (const auto& [name, is_used] :
       {std::pair{"accelerate", planned.layout.shard_degree > 0},
        {"caravan.torch", planned.layout.ep > 1},
        {"datasets", true},
        {"peft", planned.software.method != Method::Full},
        {"torch", planned.software.precision == cluster::Precision::Fp32 || outgrows_host(planned)},
        {"torch.distributed.fsdp", planned.layout.ep > 1},
        {"transformers", true},
        {"trl", true}}) {
    if (is_used) lines.push_back(fmt::format("import {}", name));
  }
  return join(lines, "\n");
}

std::string planned_model(const model::Config& config) {
  if (!deepspeed::weights_of(config).empty()) return "";
  std::string lines = fmt::format("# --model must have this shape.\nPLANNED_MODEL = {}\n", python_text(config.name));
  if (!deepspeed::is_found_by_name(config))
    lines += fmt::format("PLANNED_CONFIG = {}\n", python_text(config.fields.to_json()));
  return lines;
}

/// transformers reads a config with these as plain Kimi Linear, which is another model.
bool has_kimi_k3_keys(const model::Model& model) {
  if (model.family != "kimi_linear") return false;
  const auto* const moe = model.find<model::Moe>();
  const auto* const latent = model.find<model::LatentAttention>();
  const auto* const delta = model.find<model::DeltaNet>();
  return model.layers_per_residual > 0 || (moe != nullptr && moe->latent > 0) ||
         (latent != nullptr && latent->output_gate) || (delta != nullptr && delta->gate_rank == 0);
}

void require_model(const Export& planned) {
  const model::Model& model = planned.model;
  if (planned.config.is_description) planned.refuse("a model described in TOML", "plan again from a config.json");
  if (model.family.starts_with("kimi_k") || has_kimi_k3_keys(model))
    planned.refuse("Kimi, which transformers trains only with its repository's code",
                   "plan again with another --framework");
  constexpr auto kUnloadable = std::to_array<std::string_view>(
      {"bailing_moe", "deepseek_v41", "glm5_next", "mistral3", "mistral4", "muse_glimmer", "qwen3_vl"});
  const auto is_of = [&](std::string_view prefix) { return model.family.starts_with(prefix); };
  if (model.family == "minimax_m3_vl" || std::ranges::any_of(kUnloadable, is_of))
    planned.refuse(fmt::format("{}, which transformers' AutoModelForCausalLM does not load", model.family),
                   "plan again with another --framework");
  if (model.family.starts_with("llama4") && model.experts() > 0)
    planned.refuse("Llama 4, whose every expert transformers runs on every token",
                   "plan again with another --framework");
  planned.refuse_if(planned.software.attention == framework::AttentionKernel::Flash && fused_attention(model).empty(),
                    "fused attention, which transformers lacks for this model", "--attention eager");
  deepspeed::require_plain_layers(planned);
}

void require_adapters(const Export& planned) {
  const model::Model& model = planned.model;
  const std::vector<std::string>& targets = planned.software.lora_targets;
  planned.refuse_if(planned.software.method == Method::Qlora && model.experts() > 0,
                    "--method qlora for experts, which bitsandbytes leaves unquantized", "--method lora");
  planned.refuse_if(!targets.empty() && (model::family_of(model).fused_qkv || is_recurrent(model)),
                    "--lora-targets for a family that fuses its projections", "--lora-targets all");
  const bool adapts_up = adapts_experts(planned.problem, "up_proj");
  planned.refuse_if(adapts_up && !model.find<model::Moe>()->gated, "LoRA on two-matrix experts", "--method full");
  planned.refuse_if(adapts_up != adapts_experts(planned.problem, "gate_proj"),
                    "LoRA on only one of the experts' gate_proj and up_proj, which are one tensor",
                    "both in --lora-targets");
}

std::vector<std::string> notes_on(const Export& planned) {
  std::vector<std::string> notes;
  if (is_recurrent(planned.model)) {
    notes.emplace_back(
        "packed documents are not kept apart, since this model's recurrent layers would need another package");
  } else if (planned.software.attention == framework::AttentionKernel::Flash &&
             fused_attention(planned.model) == "sdpa") {
    const Bytes mask(2.0 * planned.layout.micro_batch * planned.job.seq * planned.job.seq);
    notes.push_back(
        fmt::format("transformers keeps this model's packed documents apart with a mask, of {} a layer, which the "
                    "prediction leaves out",
                    to_string(mask)));
  }
  const framework::Software& software = planned.software;
  if (planned.layout.zero == 0 && planned.model.experts() > 0 && software.method == Method::Full &&
      software.grouped_gemm != false && software.precision != cluster::Precision::Fp32) {
    notes.emplace_back(
        "with --zero 0 the experts multiply in fp32, since autocast passes over the grouped GEMM; --zero 2 avoids "
        "that");
  }
  if (planned.layout.ep > 1) {
    notes.emplace_back(
        "caravan.torch spreads the experts, so the nodes need Caravan's Python package; it has not yet run over NCCL, "
        "and a plan with --ep 1 does without it");
  }
  if (outgrows_host(planned) && planned.layout.ep == 1) {
    notes.emplace_back(
        "the model outgrows a node's host memory, so the result is the last checkpoint, in shards; `accelerate "
        "merge-weights` joins them");
  }
  return notes;
}

}  // namespace

// It starts from pretrained weights, and by itself takes the balancing loss that `default_balancing` gives for those.
Launch write_script(const Export& planned) {
  require_model(planned);
  require_adapters(planned);
  const framework::Software& software = planned.software;
  const Arguments arguments = arguments_for(planned.problem, planned.layout);
  const auto id = model::HubId::parse(planned.config.name);
  const std::string& source = id ? id->repository : planned.config.folder;
  const bool has_revision = id && id->revision != model::HubId::kMain;
  const bool is_fused = estimate::fuses_loss(planned.problem);
  const bool is_flex =
      software.attention == framework::AttentionKernel::Flash && fused_attention(planned.model) == "flex_attention";
  const bool is_spread = outgrows_host(planned) && planned.layout.ep == 1;
  return {fmt::format(kScript, fmt::arg("heading", planned.heading()), fmt::arg("torchrun", planned.torchrun()),
                      fmt::arg("save_steps", planned.steps_between_saves()),
                      fmt::arg("model", source.empty() ? "None" : python_text(source)),
                      fmt::arg("revision", has_revision ? python_text(id->revision) : "None"),
                      fmt::arg("planned_model", planned_model(planned.config)), fmt::arg("ranks", planned.job.gpus),
                      fmt::arg("deepspeed", deepspeed_config(planned)), fmt::arg("packages", packages(planned)),
                      fmt::arg("imports", imports(planned)),
                      fmt::arg("adapters", call_or_none("peft.LoraConfig", "        task_type=\"CAUSAL_LM\",\n",
                                                        arguments.adapters)),
                      fmt::arg("needs_caravan", planned.layout.ep > 1 ? kNeedsCaravan : ""),
                      fmt::arg("environment", environment(planned)), fmt::arg("settings", settings(planned, arguments)),
                      fmt::arg("load", load(planned, arguments)), fmt::arg("plain_loss", is_fused ? "" : kPlainLoss),
                      fmt::arg("on_cpu", is_flex ? kOnCpu : ""),
                      fmt::arg("trainer", is_fused ? "trl.SFTTrainer" : "PlainLossTrainer"),
                      fmt::arg("last_touches", software.method == Method::Qlora ? kAdaptersInFp32
                                               : is_spread                      ? "    shard(run)\n"
                                               : outgrows_host(planned)         ? kSaveInShards
                                                                                : ""),
                      fmt::arg("save", is_spread                   ? ""
                                       : uses_fsdp(planned.layout) ? kGatherAndSave
                                                                   : kSave)),
          notes_on(planned)};
}

}  // namespace caravan::launch::trl
