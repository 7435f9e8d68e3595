#include "launch/torchtitan.h"

#include <algorithm>

#include "launch/target.h"
#include "layout/split.h"
#include "model/hub_id.h"

namespace caravan::launch {
namespace {

using cluster::Precision;
using layout::ScheduleKind;

std::string_view schedule_name(ScheduleKind kind) {
  // It has no ZB-H1, which its rules have refused by now.
  constexpr std::string_view kNames[] = {"GPipe", "1F1B", "Interleaved1F1B", "", "ZBVZeroBubble", "DualPipeV"};
  return kNames[static_cast<int>(kind)];
}

std::string modules_per_chunk(const Subject& subject) {
  const auto ranges = layout::ranges_from(subject.plan.layers_per_chunk);
  std::string text = "[\n";
  for (const layout::LayerRange& range : ranges) {
    std::vector<std::string> modules;
    if (&range == &ranges.front()) modules.emplace_back(R"("tok_embeddings")");
    if (range.count > 0) modules.push_back(fmt::format("*layer_names({}, {})", range.first, range.end()));
    if (&range == &ranges.back()) modules.emplace_back(R"("norm", "lm_head")");
    subject.refuse_if(modules.empty(), "an empty chunk within the pipeline", "another --layers-per-chunk");
    text += fmt::format("            [{}],\n", join(modules));
  }
  return text + "        ]";
}

std::string parallelism(const Subject& subject) {
  const layout::Layout& layout = subject.layout;
  const int dp = layout.dp(subject.job);
  const int shards = layout.zero == 0 ? 1 : dp;
  Keywords keywords;
  keywords.add("data_parallel_replicate_degree", dp / shards);
  keywords.add("data_parallel_shard_degree", shards);
  // In a pipeline the plan gathers weights once a step, as torchtitan does by default.
  keywords.add("fsdp_reshard_after_forward", layout.zero == 3 ? "\"default\"" : "\"never\"");
  keywords.add("tensor_parallel_degree", layout.tp);
  keywords.add("enable_sequence_parallel", python_flag(layout.sequence_parallel));
  keywords.add("context_parallel_degree", layout.cp);
  if (layout.cp > 1) keywords.add("context_parallel_load_balancer", "HeadTailCPLoadBalancer.Config()");
  keywords.add("expert_parallel_degree", layout.ep);
  keywords.add("pipeline_parallel_degree", layout.pp);
  if (layout.pp > 1) {
    keywords.add("pipeline_parallel_schedule", python_text(schedule_name(layout.schedule)));
    keywords.add("num_pp_microbatches", layout.micro_batches(subject.job));
    keywords.add("pipeline_parallel_module_fqns_per_model_part", modules_per_chunk(subject));
  }
  return keywords.assigned("parallelism", "ParallelismConfig");
}

std::string training(const Subject& subject) {
  Keywords keywords;
  keywords.add("max_context_length", subject.job.seq);
  keywords.add("num_tokens_per_microbatch_per_dp_rank", std::int64_t{subject.layout.micro_batch} * subject.job.seq);
  keywords.add("num_tokens_per_train_step", subject.job.tokens_per_step());
  keywords.add("mixed_precision_param", subject.software.precision == Precision::Fp32 ? "\"float32\"" : "\"bfloat16\"");
  keywords.add("enable_cpu_offload", python_flag(subject.layout.offloads(layout::Offload::Optimizer)));
  // Graphs rule out its usual dispatcher and a free number of documents in a sequence.
  keywords.add("disable_cuda_graphs", "True");
  keywords.add("steps", 1000);
  return keywords.assigned("training", "TrainingConfig");
}

std::string_view recomputation(const Subject& subject) {
  constexpr std::string_view kConfigs[] = {"None", "activation_remat.DefaultActivationRematConfig()",
                                           "activation_remat.FullActivationRematConfig()"};
  return kConfigs[static_cast<int>(subject.layout.recompute)];
}

std::string loss(const Subject& subject) {
  const int chunks = subject.software.loss_chunks.value_or(subject.software.framework.design.loss_chunks);
  const auto whole = fmt::format("{}.Config(global_vocab_size=model.vocab_size)",
                                 subject.model.predictors.empty() ? "loss.CrossEntropyLoss" : "flavors.MTPLoss");
  return chunks == 1 ? whole : fmt::format("loss.ChunkedLossWrapper.Config(num_chunks={}, loss_fn={})", chunks, whole);
}

/// Its projections are fused, so an adapter covers all the parts of one or none.
std::string lora_targets(const Subject& subject) {
  if (subject.model.experts() > 0) subject.refuse("--method lora for a model with experts", "use --to trl");
  const std::vector<std::string>& wanted = subject.software.lora_targets;
  const std::pair<std::string_view, std::vector<std::string>> fused[] = {{"wqkv", {"q_proj", "k_proj", "v_proj"}},
                                                                         {"wo", {"o_proj"}},
                                                                         {"w13", {"gate_proj", "up_proj"}},
                                                                         {"w2", {"down_proj"}}};
  std::vector<std::string> modules;
  for (const auto& [module, parts] : fused) {
    const auto count = std::ranges::count_if(
        parts, [&](const std::string& part) { return wanted.empty() || std::ranges::count(wanted, part) > 0; });
    subject.refuse_if(count > 0 && count < std::ssize(parts), "LoRA on only some of " + join(parts),
                      "--lora-targets all");
    if (count > 0) modules.push_back(python_text(module));
  }
  return join(modules);
}

void add_transforms(const Subject& subject, const Architecture& architecture, Python& python) {
  std::vector<std::string> transforms;
  if (subject.layout.cp > 1) {
    python.imports.emplace_back("from torchtitan.distributed.context_parallel import HeadTailCPLoadBalancer");
    python.imports.emplace_back(architecture.latent ? "from torchtitan.models.common.attention import cp_mla, mla"
                                                    : "from torchtitan.models.common.attention import cp_attention");
    transforms.push_back(fmt::format(
        "transform.ContextParallelTransform(\n            inner_attention_map={{\n                {},\n            "
        "}}\n        )",
        architecture.latent ? "mla.MLAAttention: cp_mla.AllGatherKVMLAFlexAttention"
                            : "cp_attention.FlexInnerAttention: cp_attention.AllGatherKVFlexInnerAttention,\n"
                              "                cp_attention.SlidingWindowFlexInnerAttention: "
                              "cp_attention.AllGatherKVSlidingWindowFlexInnerAttention"));
  }
  if (subject.software.method == framework::Method::Lora) {
    const int rank = subject.software.lora_rank;
    transforms.push_back(fmt::format("transform.LoRATransform(rank={}, alpha={}, target_modules=[{}])", rank, 2 * rank,
                                     lora_targets(subject)));
  }
  if (transforms.empty()) {
    python.body += "    config.parallelism = parallelism\n    config.__post_init__()\n    return config\n";
    return;
  }
  python.imports.emplace_back("from torchtitan.config import transform");
  python.body += fmt::format(
      "    config.parallelism = parallelism\n    transforms = [\n        {},\n    ]\n"
      "    return transform.apply_transforms(config, transforms)\n",
      join(transforms, ",\n        "));
}

constexpr std::string_view kConfig = R"(    model = model_config(parallelism)
    optimizer = optim.AdamW.Config(pattern=".*", lr=3e-4, moment_dtype="{moments}")
    config = Trainer.Config(
        model=model,
        training=training,
        activation_remat={recomputation},
        loss={loss},
        optim=optim.Optim.Config(optimizer=optim.OptimizersContainer.Config(optimizers=[optimizer])),
        debug=DebugConfig(distinct_seed_mesh_axes=[{seeds}]),
        hf_assets_path={assets},
        dataloader=data.GrainDataLoader.Config(dataset=data.ConcatThenSplitPackingConfig(dataset=DATASETS["c4"])),
    )
)";

constexpr std::string_view kModule = R"({heading}#
# Save it as caravan_plan.py. Set hf_assets_path (a folder with the tokenizer), the data, the learning rate and the
# steps, and run on every node:
#   {torchrun} -m torchtitan.train --module caravan_plan --config plan
from dataclasses import replace

{imports}


def layer_names(first, end):
    return [f"layers.{{i}}" for i in range(first, end)]


def model_config(parallelism):
{model}

def plan() -> Trainer.Config:
{plan})";

Launch to_torchtitan(const Subject& subject) {
  std::vector<std::string> notes;
  const Architecture architecture = read_architecture(subject, notes);
  const Python model = torchtitan_model(subject, architecture);
  if (subject.software.method == framework::Method::Qlora) subject.refuse("--method qlora", "use --to trl");
  subject.refuse_if(subject.layout.pp == 1 && subject.layout.schedule != ScheduleKind::OneFOneB,
                    fmt::format("--schedule {} without a pipeline", name_of(subject.layout.schedule)),
                    "--schedule 1f1b");
  if (architecture.numerics.swiglu_limit && architecture.moe) {
    notes.push_back(
        fmt::format("the launch sets no balancing loss for these layers; the config asks for one of weight {}",
                    architecture.balancing.aux_loss));
  }
  Python plan{{"from torchtitan.components import data, loss, optim",
               "from torchtitan.components.data.text_datasets import DATASETS",
               "from torchtitan.config import DebugConfig, TrainingConfig",
               "from torchtitan.config.parallelism import ParallelismConfig",
               "from torchtitan.distributed import activation_remat", "from torchtitan.trainer import Trainer"},
              parallelism(subject) + training(subject)};
  const bool short_moments = subject.software.state_precision == framework::StatePrecision::Bf16;
  const std::string& folder = subject.config.folder;
  // torchtitan's download_hf_assets.py names the folder after the repository, without its owner.
  const auto id = model::HubId::parse(subject.model.name);
  const std::string name = id ? id->repository.substr(id->repository.find('/') + 1) : subject.model.name;
  const bool offloads = subject.layout.offloads(layout::Offload::Optimizer);
  plan.body += fmt::format(kConfig, fmt::arg("moments", short_moments ? "bfloat16" : "parameter"),
                           fmt::arg("recomputation", recomputation(subject)), fmt::arg("loss", loss(subject)),
                           fmt::arg("assets", python_text(folder.empty() ? "./assets/hf/" + name : folder)),
                           fmt::arg("seeds", offloads ? R"("pp", "dp_shard")" : R"("pp")"));
  if (const auto predictors = subject.model.predictors.size(); predictors > 0) {
    plan.body += fmt::format("    config.dataloader.num_mtp_layers = {}\n", predictors);
  }
  add_transforms(subject, architecture, plan);
  plan.imports.insert(plan.imports.end(), model.imports.begin(), model.imports.end());
  std::ranges::sort(plan.imports);
  return {fmt::format(kModule, fmt::arg("heading", subject.heading()), fmt::arg("torchrun", subject.torchrun()),
                      fmt::arg("imports", join(plan.imports, "\n")), fmt::arg("model", model.body),
                      fmt::arg("plan", plan.body)),
          notes};
}

Step torchtitan_step(const Subject& subject, const std::string& launch) {
  return {.usage = "[arguments of torchtitan]",
          .preparation = "export PYTHONPATH=$files${PYTHONPATH:+:$PYTHONPATH}\n",
          .command = subject.torchrun() + R"( -m torchtitan.train --module caravan_plan --config plan "$@")",
          .files = {{"caravan_plan.py", launch}},
          .notes = {"the job saves, and is requeued, only if you set a checkpointer in its caravan_plan.py"},
          .resumes = R"([[ $* == *checkpointer* ]] || grep -q '^[^#]*checkpointer' "$files/caravan_plan.py")"};
}

CloudSetup torchtitan_on_cloud(const CloudRun& run) {
  return {"pip install torchtitan\n", "",
          fmt::format("in the task's caravan_plan.py, name your data, and save to /checkpoints every {}",
                      counted(run.checkpoint_every, "step"))};
}

}  // namespace

Target torchtitan_target() {
  return {.name = "torchtitan",
          .help = "a config module",
          .write = to_torchtitan,
          .runner = Runner{torchtitan_step, torchtitan_on_cloud},
          .profile = "torchtitan",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--cp"},
                                          {"--pp"},
                                          {"--vpp"},
                                          {"--ep"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute"},
                                          {"--offload", {"optimizer"}},
                                          {"--sequence-parallel"},
                                          {"--schedule"},
                                          {"--layers-per-chunk"},
                                          {"--precision", {"fp32"}},
                                          {"--dispatch", {"flat"}},
                                          {"--method", {"lora"}},
                                          {"--lora-rank"},
                                          {"--lora-targets"},
                                          {"--state-precision", {"bf16", "fp32"}},
                                          {"--gradient-precision", {"fp32"}},
                                          {"--loss-chunks"}}};
}

}  // namespace caravan::launch
