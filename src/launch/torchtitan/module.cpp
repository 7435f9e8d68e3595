#include "launch/torchtitan/module.h"

#include <algorithm>

#include "launch/launchable.h"
#include "launch/torchtitan/arguments.h"
#include "launch/torchtitan/model.h"
#include "model/hub_id.h"

namespace caravan::launch::torchtitan {
namespace {

using cluster::Precision;
using framework::Dispatch;
using framework::Method;
using framework::Optimizer;

constexpr std::string_view kModule = R"({heading}#
# For torchtitan 0.4.0. Save it as caravan_plan.py, set the learning rate, and run on every node:
#   {torchrun} -m torchtitan.train --module caravan_plan --config plan
# It reads from the environment:
#   RUN_ASSETS      a folder or a Hugging Face id, with the tokenizer{and_weights}
#   RUN_DATA        a pattern for files of JSON lines, each with a "text"; C4 by default
#   RUN_STEPS       1000 by default
#   RUN_SAVE_EVERY  the steps between checkpoints, of which RUN_KEEP are kept; {saves} by default
import importlib
import os
from dataclasses import replace
from pathlib import Path

{imports}


def require(module, package, remedy):
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise SystemExit(f"This plan needs {{package}} ({{error}}). Install it, or {{remedy}}.") from error


def find_assets(source):
    if Path(source).is_dir() or source.startswith((".", "/")):
        return source
    from huggingface_hub import snapshot_download

    repository, _, revision = source.partition("@")
    patterns = [{patterns}]
    return snapshot_download(repository, revision=revision or None, allow_patterns=patterns)


def dataset():
    if "RUN_DATA" not in os.environ:
        return DATASETS["c4"]
    return replace(DATASETS["c4"], source=IndexedJsonlSource.Config(patterns=(os.environ["RUN_DATA"],)))


def checkpoints(assets):
{checkpoints}        keep_latest_k=int(os.environ.get("RUN_KEEP", 2)),
    )


def layer_names(first, end):
    return [f"layers.{{i}}" for i in range(first, end)]

{muon}
def model_config(parallelism):
{model}

def plan() -> Trainer.Config:
{plan})";

constexpr std::string_view kFromSeed = R"(    if "RUN_SAVE_EVERY" not in os.environ:
        return None
    return CheckpointManager.Config(
        interval=int(os.environ["RUN_SAVE_EVERY"]),
)";

constexpr std::string_view kFromWeights = R"(    config = Path(assets, "config.json")
    return CheckpointManager.Config(
        initial_load_path=os.path.abspath(assets),
        initial_load_in_hf=True,
        initial_load_in_hf_quantized=config.exists() and "quantization_config" in config.read_text(),
        interval=int(os.environ.get("RUN_SAVE_EVERY", {})),
)";

constexpr std::string_view kMuon = R"(
def muon(model, parallelism):
    """For the layers' matrices. Each is orthogonalized whole, by one of the ranks that share it."""

    def on(axes, **order):
        return flex_shard.ComputeLayout(shardings_by_mesh_axis=axes, compute_dtype=torch.bfloat16, **order)

    ranks = "dp_shard_cp" if parallelism.context_parallel_degree > 1 else "dp_shard"
    single, stacked = on({ranks: flex_shard.Owned()}), on({ranks: Shard(0)})
    experts = stacked
    if parallelism.expert_parallel_degree > 1:
        experts = on({"edp_shard": Shard(0), "ep": Shard(0)}, shard_order_by_tensor_dim={0: ("ep", "edp_shard")})
    layouts, buckets = {}, {}
    for name, linear, _, _ in model.traverse((common.Linear.Config, common.GroupedLinear.Config)):
        if "layers." in name:
            routed = isinstance(linear, common.GroupedLinear.Config)
            layouts[f"{name}.weight"] = experts if routed else stacked if linear.num_linears > 1 else single
            layer = ".".join(name.split(".")[:2])
            buckets.setdefault(f"{layer}.experts" if routed else layer, []).append(f"{name}.weight")
    return optim.DistMuon.Config(
        pattern=f"^({'|'.join(layouts)})$",
        compute_sharding_by_fqn=layouts,
        bucket_configs=[flex_shard.BucketConfig(name=name, patterns=tuple(names)) for name, names in buckets.items()],
        lr=3e-4,
        adjust_lr_fn="match_rms_adamw",
    )

)";

constexpr std::string_view kConfig = R"(    assets = find_assets(os.environ.get("RUN_ASSETS", {assets}))
    optimizers = [{muon}optim.AdamW.Config(pattern=".*", lr=3e-4, moment_dtype={moments})]
    config = Trainer.Config(
        model=model,
        training=training,
        activation_remat={recomputation},
        loss={loss},
        optim=optim.Optim.Config(optimizer=optim.OptimizersContainer.Config(optimizers=optimizers)),
        debug=DebugConfig(distinct_seed_mesh_axes=[{seeds}]),
        hf_assets_path=assets,
        checkpointer=checkpoints(assets),
        dataloader=data.GrainDataLoader.Config(dataset=data.ConcatThenSplitPackingConfig(dataset=dataset())),
    )
)";

void refuse_adapters(const Export& planned) {
  const framework::Software& software = planned.software;
  if (software.method == Method::Qlora) planned.refuse("--method qlora", "use --to trl");
  const Package package = package_of(planned.model);
  // Its adapters take only projections that TP splits, and its reader of these weights trips over them.
  if (package == Package::DeepSeek) planned.refuse("--method lora with latent attention", "use --to trl");
  if (package == Package::QwenHybrid) planned.refuse("--method lora with linear attention", "use --to trl");
  planned.refuse_if(cluster::is_quantized(software.precision), "LoRA on quantized layers", "--precision bf16");
  planned.refuse_if(software.optimizer == Optimizer::Muon, "LoRA with Muon", "--optimizer adamw");
  const auto is_wanted = [&](const std::string& name) {
    return software.lora_targets.empty() || std::ranges::count(software.lora_targets, name) > 0;
  };
  for (const auto& [module, parts] : fused_modules()) {
    const auto count = std::ranges::count_if(parts, is_wanted);
    planned.refuse_if(count > 0 && count < std::ssize(parts), "LoRA on only some of " + join(parts),
                      "--lora-targets all");
  }
  planned.refuse_if(
      planned.model.experts() > 0 && software.lora_rank % 8 != 0 && (is_wanted("up_proj") || is_wanted("down_proj")),
      "adapters on experts of a rank that is no multiple of 8", "--lora-rank 16");
}

/// What no layout could mend.
void refuse_software(const Export& planned) {
  const framework::Software& software = planned.software;
  if (software.method != Method::Full) refuse_adapters(planned);
  planned.refuse_if(cluster::is_quantized(software.precision) && !planned.cluster.accelerator.is_blackwell(),
                    fmt::format("--precision {} on this GPU: version 0.4.0 has only MXFP8 and NVFP4, on Blackwell",
                                name_of(software.precision)),
                    "--precision bf16");
  planned.refuse_if(
      software.optimizer == Optimizer::Muon && software.state_precision == framework::StatePrecision::Bf16,
      "Muon with its momentum in bf16", "--state-precision fp32");
  planned.refuse_if(software.cuda_graphs == true, "--cuda-graphs", "--no-cuda-graphs");
  planned.refuse_if(software.fused_loss == true && !software.framework.design.fuses_loss, "--fused-loss",
                    "--no-fused-loss");
}

/// The lines that look for each package that torchtitan does not bring, and imports for what uses them.
void add_requirements(const Export& planned, Python& python) {
  const auto require = [&](std::string_view module, std::string_view package, std::string_view remedy,
                           std::string_view indent = "") {
    python.body += fmt::format("    {}require(\"{}\", \"{}\", '{}')\n", indent, module, package, remedy);
  };
  const cluster::Accelerator& device = planned.cluster.accelerator;
  if (!uses_flex_attention(planned.problem, planned.layout) && device.compute_capability >= 9) {
    python.imports.emplace_back("import torch");
    python.body += "    if torch.cuda.is_available():\n";
    require(device.is_hopper() ? "flash_attn_interface" : "flash_attn.cute.interface",
            device.is_hopper() ? "FlashAttention-3" : "FlashAttention-4", R"(set attn_backend="flex")", "    ");
  }
  if (const Precision precision = planned.software.precision; cluster::is_quantized(precision)) {
    require(
        precision == Precision::Fp8 ? "torchtitan.quantization.mxfp8.linear" : "torchtitan.quantization.nvfp4.linear",
        "a nightly torchao", "plan again with --precision bf16");
  }
  const Dispatch dispatch = estimate::dispatch_of(planned.problem, planned.layout);
  if (planned.layout.ep > 1 && (dispatch == Dispatch::DeepEp || dispatch == Dispatch::HybridEp)) {
    python.imports.emplace_back("from torchtitan.models.common.moe import token_dispatcher");
    require(dispatch == Dispatch::DeepEp ? "torchtitan.distributed.deepep.deepep" : "deep_ep.hybrid_ep_buffer",
            dispatch == Dispatch::DeepEp ? "DeepEP 2" : "the branch hybrid-ep of DeepEP",
            "plan again with --dispatch alltoall");
  }
}

/// A list of lists gets a line for each.
std::string spread_out(std::string value) {
  if (!value.starts_with("[[")) return value;
  constexpr std::string_view kBreak = "\n            ";
  for (std::size_t at = 0; (at = value.find("], [", at)) != std::string::npos;) value.replace(at + 2, 1, kBreak);
  return fmt::format("[{}{},\n        ]", kBreak, value.substr(1, value.size() - 2));
}

std::string default_assets(const Export& planned) {
  if (!planned.config.folder.empty()) return planned.config.folder;
  // torchtitan's download_hf_assets.py names the folder after the repository, without its owner.
  const auto id = model::HubId::parse(planned.model.name);
  return "./assets/hf/" + (id ? id->repository.substr(id->repository.find('/') + 1) : planned.model.name);
}

/// The body of `plan`.
void add_config(const Export& planned, Python& python) {
  estimate::Problem problem = planned.problem;
  problem.software = planned.software;
  const std::vector<Argument> all = arguments(problem, planned.plan);
  const auto value_of = [&](std::string_view name) { return std::ranges::find(all, name, &Argument::name)->value; };
  Keywords parallelism;
  Keywords training;
  std::string converters;
  std::string transforms;
  for (const auto& [name, value] : all) {
    const std::string field = name.substr(name.find('.') + 1);
    if (name.starts_with("parallelism.")) parallelism.add(field, spread_out(value));
    if (name.starts_with("training.")) training.add(field, value);
    if (name.ends_with("Transform")) transforms += fmt::format("        transform.{}({}),\n", name, value);
    if (name.ends_with("Converter")) {
      converters += fmt::format(
          "    converter = transform.{}.Config({})\n    model = converter.build().convert(model)\n", name, value);
    }
  }
  training.add("steps", R"(int(os.environ.get("RUN_STEPS", 1000)))");
  python.body +=
      parallelism.assigned("parallelism", "ParallelismConfig") + training.assigned("training", "TrainingConfig");
  python.body += fmt::format("    model = model_config(parallelism)\n    model.local_compile_regions = {}\n{}",
                             value_of("model.local_compile_regions"), converters);
  python.body += fmt::format(
      kConfig, fmt::arg("assets", python_text(default_assets(planned))),
      fmt::arg("muon", planned.software.optimizer == Optimizer::Muon ? "muon(model, parallelism), " : ""),
      fmt::arg("moments", value_of("AdamW.moment_dtype")), fmt::arg("recomputation", value_of("activation_remat")),
      fmt::arg("loss", value_of("loss")),
      fmt::arg("seeds", planned.layout.offloads(layout::Offload::Optimizer) ? R"("pp", "dp_shard")" : R"("pp")"));
  if (const auto mtp_layers = planned.model.mtp_layers.size(); mtp_layers > 0)
    python.body += fmt::format("    config.dataloader.num_mtp_layers = {}\n", mtp_layers);
  // The config checks itself when it is made and after its transforms, and only then does its attention suit CP.
  python.body += fmt::format(
      "    config.parallelism = parallelism\n    transforms = [{}]\n    return transform.apply_transforms(config, "
      "transforms)\n",
      transforms.empty() ? "" : "\n" + transforms + "    ");
}

void add_imports(const Export& planned, std::vector<std::string>& imports) {
  imports.insert(imports.end(),
                 {"from torchtitan.components import data, loss, optim",
                  "from torchtitan.components.checkpointer import CheckpointManager",
                  "from torchtitan.components.data.sources import IndexedJsonlSource",
                  "from torchtitan.components.data.text_datasets import DATASETS",
                  "from torchtitan.config import DebugConfig, ParallelismConfig, TrainingConfig, transform",
                  "from torchtitan.distributed import activation_remat", "from torchtitan.trainer import Trainer"});
  if (planned.layout.cp > 1) {
    if (planned.software.cp_comm != framework::ContextComm::AllToAll)
      imports.emplace_back("from torchtitan.distributed.context_parallel import HeadTailCPLoadBalancer");
    imports.push_back(fmt::format("from torchtitan.models.common.attention import {}",
                                  package_of(planned.model) == Package::DeepSeek ? "cp_mla, mla" : "cp_attention"));
  }
  if (planned.software.optimizer == Optimizer::Muon) {
    imports.insert(imports.end(), {"import torch", "from torch.distributed.tensor import Shard",
                                   "from torchtitan.distributed import flex_shard"});
  }
  std::ranges::sort(imports, {}, [](const std::string& line) { return std::pair{line.starts_with("from"), line}; });
  imports.erase(std::unique(imports.begin(), imports.end()), imports.end());
}

}  // namespace

bool loads_weights(const Export& planned) {
  return starts_from_weights(planned.config, planned.software.method) || model::HubId::parse(planned.model.name);
}

Launch write_module(const Export& planned) {
  std::vector<std::string> notes;
  const bool from_weights = loads_weights(planned);
  const Python model = write_model(planned, from_weights, notes);
  refuse_software(planned);
  Python plan{model.imports};
  add_requirements(planned, plan);
  add_config(planned, plan);
  add_imports(planned, plan.imports);

  if (from_weights && planned.config.folder.empty())
    notes.emplace_back("the launch starts from trained weights: set RUN_ASSETS to their folder or Hugging Face id");
  return {fmt::format(kModule, fmt::arg("heading", planned.heading()), fmt::arg("torchrun", planned.torchrun()),
                      fmt::arg("and_weights", from_weights ? " and the weights to start from" : ""),
                      fmt::arg("saves", from_weights ? std::to_string(planned.steps_between_saves()) : "none"),
                      fmt::arg("imports", join(plan.imports, "\n")),
                      fmt::arg("patterns", from_weights ? R"("*.json", "*.txt", "*.jinja", "model*.safetensors")"
                                                        : R"("*.json", "*.txt", "*.jinja")"),
                      fmt::arg("checkpoints", from_weights ? fmt::format(kFromWeights, planned.steps_between_saves())
                                                           : std::string(kFromSeed)),
                      fmt::arg("muon", planned.software.optimizer == Optimizer::Muon ? kMuon : ""),
                      fmt::arg("model", model.body), fmt::arg("plan", plan.body)),
          notes};
}

}  // namespace caravan::launch::torchtitan
