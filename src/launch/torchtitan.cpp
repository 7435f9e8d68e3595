#include <algorithm>
#include <tuple>

#include "launch/architecture.h"
#include "launch/target.h"
#include "layout/split.h"
#include "model/hub_id.h"

namespace caravan::launch {
namespace {

using cluster::Precision;
using layout::ScheduleKind;
using model::Rope;
using model::RopeScaling;

/// Python lines to be put together into a module.
struct Python {
  std::vector<std::string> imports;
  std::string body;
};

/// Keyword arguments of a call, one to a line.
struct Keywords {
  std::string text;

  template <typename Value>
  void add(std::string_view name, const Value& value) {
    text += fmt::format("        {}={},\n", name, value);
  }
  /// "    `variable` = `function`(...)"
  std::string assigned(std::string_view variable, std::string_view function) const {
    return fmt::format("    {} = {}(\n{}    )\n", variable, function, text);
  }
};

// torchtitan knows models by named sizes only, so these call the builders that those sizes are made with.

std::string_view attention_backend(const Export& planned) {
  const bool flex = planned.layout.cp > 1 || planned.software.precision == cluster::Precision::Fp32;
  return flex ? "\"flex\"" : "\"varlen\"";
}

std::string rope_config(const Export& planned, const Rope& rope, bool complex, std::int64_t width) {
  planned.refuse_model_if(rope.share < 1, "partial rotary positions");
  planned.refuse_model_if(rope.scaling == RopeScaling::Linear || (rope.scaling == RopeScaling::Llama3 && !complex),
                          fmt::format("{} RoPE scaling", name_of(rope.scaling)));
  Keywords keywords;
  keywords.add("dim", width);
  keywords.add("max_context_length", planned.job.seq);
  keywords.add("theta", rope.theta);
  if (rope.scaling == RopeScaling::Llama3) {
    keywords.add("scaling", "\"llama\"");
    keywords.add("scaling_factor", rope.factor);
    keywords.add("low_freq_factor", rope.low_frequency);
    keywords.add("high_freq_factor", rope.high_frequency);
    keywords.add("original_max_position_embeddings", rope.original_context);
  } else if (rope.scaling == RopeScaling::Yarn) {
    keywords.add("scaling", "\"yarn\"");
    keywords.add("rope_factor", rope.factor);
    keywords.add("beta_fast", rope.beta_fast);
    keywords.add("beta_slow", rope.beta_slow);
    keywords.add("original_seq_len", rope.original_context);
    keywords.add("truncate", python_flag(rope.truncate));
  }
  return keywords.assigned("rope", complex ? "common.ComplexRoPE.Config" : "common.CosSinRoPE.Config");
}

/// A package of torchtitan.models, and the lines that build `layers` with it.
struct Layers {
  std::string_view package;
  std::string code;
};

Layers latent_layers(const Export& planned, const Architecture& architecture, Keywords keywords) {
  const model::LatentAttention& latent = architecture.latent.value();
  planned.refuse_model_if(!architecture.moe, "latent attention without experts");
  const model::Moe& moe = architecture.moe.value();
  const model::Router& router = architecture.numerics.router;
  planned.refuse_model_if(!std::ranges::is_sorted(architecture.sparse), "dense layers after sparse ones");
  planned.refuse_model_if(moe.shared_width % moe.width != 0, "shared experts of another width than the routed ones");
  keywords.add("n_dense_layers", std::ranges::count(architecture.sparse, 0));
  keywords.add("n_heads", latent.heads);
  keywords.add("q_lora_rank", latent.q_rank);
  keywords.add("kv_lora_rank", latent.kv_rank);
  keywords.add("qk_nope_head_dim", latent.plain_dim);
  keywords.add("qk_rope_head_dim", latent.rotary_dim);
  keywords.add("v_head_dim", latent.value_dim);
  keywords.add("mscale", architecture.numerics.rope.mscale_all_dim);
  keywords.add("dense_hidden_dim", architecture.mlp ? architecture.mlp->width : moe.width);
  keywords.add("moe_hidden_dim", moe.width);
  keywords.add("num_experts", moe.experts);
  keywords.add("num_shared_experts", moe.shared_width / moe.width);
  keywords.add("router_top_k", moe.top_k);
  keywords.add("router_score_func", router.sigmoid ? "flavors.Sigmoid.Config()" : "flavors.Softmax.Config()");
  if (router.groups.chosen < router.groups.count) {
    keywords.add("router_num_expert_groups", router.groups.count);
    keywords.add("router_num_limited_groups", router.groups.chosen);
  }
  keywords.add("router_route_scale", router.scale);
  keywords.add("router_route_norm", python_flag(router.normalize));
  keywords.add("aux_loss_coeff",
               architecture.balancing.aux_loss > 0 ? fmt::format("{}", architecture.balancing.aux_loss) : "None");
  return {"deepseek_v3", rope_config(planned, architecture.numerics.rope, true, latent.rotary_dim) +
                             keywords.assigned("layers", "flavors._build_dsv3_layers")};
}

Layers gpt_oss_layers(const Export& planned, const Architecture& architecture, Keywords keywords) {
  const model::Attention& attention = architecture.attention.value();
  const model::Moe& moe = architecture.moe.value();
  bool published =
      attention.heads == 64 && attention.kv_heads == 8 && attention.head_dim == 64 && attention.window == 128;
  for (int i = 0; i < planned.model.layer_count(); ++i) published = published && architecture.windowed[i] != i % 2;
  planned.refuse_model_if(!published, "other heads or windows than gpt-oss has");
  keywords.add("hidden_dim", moe.width);
  keywords.add("num_experts", moe.experts);
  keywords.add("top_k", moe.top_k);
  keywords.add("load_balance_coeff", "None");
  return {"gpt_oss", rope_config(planned, architecture.numerics.rope, false, attention.head_dim) +
                         keywords.assigned("layers", "flavors._build_gptoss_layers")};
}

Layers grouped_query_layers(const Export& planned, const Architecture& architecture, Keywords keywords) {
  const model::Attention& attention = architecture.attention.value();
  const auto& moe = architecture.moe;
  planned.refuse_model_if(attention.qkv_bias || attention.out_bias, "biases in attention");
  planned.refuse_model_if(attention.window > 0 && attention.window < planned.job.seq, "a sliding window");
  planned.refuse_model_if(!attention.rotary || attention.sinks, "attention without RoPE, or with sinks");
  planned.refuse_model_if(moe && (architecture.mlp || moe->shared_width > 0),
                          "shared experts or dense layers beside grouped-query attention");
  keywords.add("n_heads", attention.heads);
  keywords.add("n_kv_heads", attention.kv_heads);
  if (moe) {
    keywords.add("moe_hidden_dim", moe->width);
    keywords.add("num_experts", moe->experts);
    keywords.add("top_k", moe->top_k);
  } else {
    keywords.add("hidden_dim", architecture.mlp.value().width);
  }
  const bool llama = !moe && !attention.qk_norm && attention.heads * attention.head_dim == planned.model.hidden;
  std::string code = rope_config(planned, architecture.numerics.rope, llama, attention.head_dim);
  if (llama) return {"llama3", code + keywords.assigned("layers", "flavors._build_llama3_layers")};

  keywords.add("head_dim", attention.head_dim);
  code += keywords.assigned("layers", moe ? "flavors._build_qwen3_moe_layers" : "flavors._build_qwen3_layers");
  if (moe || !attention.qk_norm) code += "    for layer in layers:\n";
  if (!attention.qk_norm) code += "        layer.attention.qk_norm = None\n";
  if (moe) {
    code += fmt::format(
        "        layer.feed_forward.router.route_norm = {}\n        layer.feed_forward.router.aux_loss.coeff = {}\n",
        python_flag(architecture.numerics.router.normalize), architecture.balancing.aux_loss);
  }
  return {"qwen3", code};
}

constexpr std::string_view kEnds = R"(    small = flavors.build_model_config("debugmodel", parallelism=parallelism)
    model = replace(
        small,
        dim=dim,
        vocab_size=vocabulary,
        max_context_length={seq},
        enable_weight_tying={tied},
        tok_embeddings=replace(
            small.tok_embeddings, num_embeddings=vocabulary, embedding_dim=dim, param_init=flavors.{embedding}
        ),
        layers=layers,
        norm=replace(small.norm, normalized_shape=dim),
        lm_head=replace(small.lm_head, in_features=dim, out_features=vocabulary, param_init=flavors.{head}),
{predictors}    )
    for _, norm, _, _ in model.traverse(common.RMSNorm.Config):
        norm.eps = {epsilon}
    return model
)";

/// The body of a function of `parallelism` that returns the model's config.
Python torchtitan_model(const Export& planned, const Architecture& architecture) {
  const model::Model& model = planned.model;
  const auto& [attention, latent, mlp, moe] =
      std::tie(architecture.attention, architecture.latent, architecture.mlp, architecture.moe);
  const bool gpt_oss = architecture.numerics.swiglu_limit && moe;
  planned.refuse_model_if(model.norm_bias || model.positions > 0, "LayerNorm or learned positions");
  planned.refuse_model_if(model.residual_dropout || (attention && attention->dropout) || (latent && latent->dropout),
                          "dropout");
  planned.refuse_model_if((mlp && (mlp->bias || !mlp->gated)) || (moe && !gpt_oss && (moe->bias || !moe->gated)),
                          "feed-forward blocks other than SwiGLU without biases");
  planned.refuse_model_if(model.tied_embeddings && (latent || gpt_oss), "tied embeddings in this family");
  planned.refuse_if(!model.mtp_layers.empty() && !latent, "multi-token prediction in this family", "--no-mtp");

  Keywords keywords;
  keywords.add("n_layers", model.layer_count());
  keywords.add("dim", "dim");
  keywords.add("rope", "rope");
  keywords.add("attn_backend", attention_backend(planned));
  keywords.add("enable_sp", "parallelism.enable_sequence_parallel");
  if (moe) keywords.add("enable_ep", "parallelism.expert_parallel_degree > 1");
  const auto build = latent ? latent_layers : gpt_oss ? gpt_oss_layers : grouped_query_layers;
  const auto [package, code] = build(planned, architecture, keywords);

  Keywords mtp_layers;
  if (!model.mtp_layers.empty()) {
    mtp_layers.add("mtp_layers", fmt::format("flavors._build_mtp_layers(layers[-1], dim=dim, num_mtp_layers={}, "
                                             "enable_sp=parallelism.enable_sequence_parallel)",
                                             model.mtp_layers.size()));
  }
  return {{"from torchtitan.models import common", fmt::format("from torchtitan.models.{} import flavors", package)},
          fmt::format("    dim, vocabulary = {}, {}\n", model.hidden, model.vocabulary) + code +
              fmt::format(kEnds, fmt::arg("seq", planned.job.seq), fmt::arg("tied", python_flag(model.tied_embeddings)),
                          fmt::arg("embedding", model.tied_embeddings ? "_EMBEDDING_SKIP_INIT" : "_EMBEDDING_INIT"),
                          fmt::arg("head", package == "qwen3" ? "_LINEAR_INIT" : "_output_linear_init(dim)"),
                          fmt::arg("predictors", mtp_layers.text),
                          fmt::arg("epsilon", architecture.numerics.norm_epsilon))};
}

std::string_view schedule_name(ScheduleKind kind) {
  // It has no ZB-H1, which its rules have refused by now.
  constexpr std::string_view kNames[] = {"GPipe", "1F1B", "Interleaved1F1B", "", "ZBVZeroBubble", "DualPipeV"};
  return kNames[static_cast<int>(kind)];
}

std::string modules_per_chunk(const Export& planned) {
  const auto ranges = layout::ranges_from(planned.plan.layers_per_chunk);
  std::string text = "[\n";
  for (const layout::LayerRange& range : ranges) {
    std::vector<std::string> modules;
    if (&range == &ranges.front()) modules.emplace_back(R"("tok_embeddings")");
    if (range.count > 0) modules.push_back(fmt::format("*layer_names({}, {})", range.first, range.end()));
    if (&range == &ranges.back()) modules.emplace_back(R"("norm", "lm_head")");
    planned.refuse_if(modules.empty(), "an empty chunk within the pipeline", "another --layers-per-chunk");
    text += fmt::format("            [{}],\n", join(modules));
  }
  return text + "        ]";
}

std::string parallelism(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  const int dp = layout.dp(planned.job);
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
    keywords.add("num_pp_microbatches", layout.micro_batches(planned.job));
    keywords.add("pipeline_parallel_module_fqns_per_model_part", modules_per_chunk(planned));
  }
  return keywords.assigned("parallelism", "ParallelismConfig");
}

std::string training(const Export& planned) {
  Keywords keywords;
  keywords.add("max_context_length", planned.job.seq);
  keywords.add("num_tokens_per_microbatch_per_dp_rank", std::int64_t{planned.layout.micro_batch} * planned.job.seq);
  keywords.add("num_tokens_per_train_step", planned.job.tokens_per_step());
  keywords.add("mixed_precision_param", planned.software.precision == Precision::Fp32 ? "\"float32\"" : "\"bfloat16\"");
  keywords.add("enable_cpu_offload", python_flag(planned.layout.offloads(layout::Offload::Optimizer)));
  // Graphs rule out its default dispatcher and a free number of documents in a sequence.
  keywords.add("disable_cuda_graphs", "True");
  keywords.add("steps", 1000);
  return keywords.assigned("training", "TrainingConfig");
}

std::string_view recomputation(const Export& planned) {
  constexpr std::string_view kConfigs[] = {"None", "activation_remat.DefaultActivationRematConfig()",
                                           "activation_remat.FullActivationRematConfig()"};
  return kConfigs[static_cast<int>(planned.layout.recompute)];
}

std::string loss(const Export& planned) {
  const int chunks = planned.software.loss_chunks.value_or(planned.software.framework.design.loss_chunks);
  const auto whole = fmt::format("{}.Config(global_vocab_size=model.vocab_size)",
                                 planned.model.mtp_layers.empty() ? "loss.CrossEntropyLoss" : "flavors.MTPLoss");
  return chunks == 1 ? whole : fmt::format("loss.ChunkedLossWrapper.Config(num_chunks={}, loss_fn={})", chunks, whole);
}

/// Its projections are fused, so an adapter covers all the parts of one or none.
std::string lora_targets(const Export& planned) {
  if (planned.model.experts() > 0) planned.refuse("--method lora for a model with experts", "use --to trl");
  const std::vector<std::string>& wanted = planned.software.lora_targets;
  const std::pair<std::string_view, std::vector<std::string>> fused[] = {{"wqkv", {"q_proj", "k_proj", "v_proj"}},
                                                                         {"wo", {"o_proj"}},
                                                                         {"w13", {"gate_proj", "up_proj"}},
                                                                         {"w2", {"down_proj"}}};
  std::vector<std::string> modules;
  for (const auto& [module, parts] : fused) {
    const auto count = std::ranges::count_if(
        parts, [&](const std::string& part) { return wanted.empty() || std::ranges::count(wanted, part) > 0; });
    planned.refuse_if(count > 0 && count < std::ssize(parts), "LoRA on only some of " + join(parts),
                      "--lora-targets all");
    if (count > 0) modules.push_back(python_text(module));
  }
  return join(modules);
}

void add_transforms(const Export& planned, const Architecture& architecture, Python& python) {
  std::vector<std::string> transforms;
  if (planned.layout.cp > 1) {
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
  if (planned.software.method == framework::Method::Lora) {
    const int rank = planned.software.lora_rank;
    transforms.push_back(fmt::format("transform.LoRATransform(rank={}, alpha={}, target_modules=[{}])", rank, 2 * rank,
                                     lora_targets(planned)));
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

Launch to_torchtitan(const Export& planned) {
  std::vector<std::string> notes;
  const Architecture architecture = read_architecture(planned, notes);
  const Python model = torchtitan_model(planned, architecture);
  if (planned.software.method == framework::Method::Qlora) planned.refuse("--method qlora", "use --to trl");
  planned.refuse_if(planned.layout.pp == 1 && planned.layout.schedule != ScheduleKind::OneFOneB,
                    fmt::format("--schedule {} without a pipeline", name_of(planned.layout.schedule)),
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
              parallelism(planned) + training(planned)};
  const bool short_moments = planned.software.state_precision == framework::StatePrecision::Bf16;
  const std::string& folder = planned.config.folder;
  // torchtitan's download_hf_assets.py names the folder after the repository, without its owner.
  const auto id = model::HubId::parse(planned.model.name);
  const std::string name = id ? id->repository.substr(id->repository.find('/') + 1) : planned.model.name;
  const bool offloads = planned.layout.offloads(layout::Offload::Optimizer);
  plan.body += fmt::format(kConfig, fmt::arg("moments", short_moments ? "bfloat16" : "parameter"),
                           fmt::arg("recomputation", recomputation(planned)), fmt::arg("loss", loss(planned)),
                           fmt::arg("assets", python_text(folder.empty() ? "./assets/hf/" + name : folder)),
                           fmt::arg("seeds", offloads ? R"("pp", "dp_shard")" : R"("pp")"));
  if (const auto mtp_layers = planned.model.mtp_layers.size(); mtp_layers > 0) {
    plan.body += fmt::format("    config.dataloader.num_mtp_layers = {}\n", mtp_layers);
  }
  add_transforms(planned, architecture, plan);
  plan.imports.insert(plan.imports.end(), model.imports.begin(), model.imports.end());
  std::ranges::sort(plan.imports);
  return {fmt::format(kModule, fmt::arg("heading", planned.heading()), fmt::arg("torchrun", planned.torchrun()),
                      fmt::arg("imports", join(plan.imports, "\n")), fmt::arg("model", model.body),
                      fmt::arg("plan", plan.body)),
          notes};
}

JobStep torchtitan_step(const Export& planned, const std::string& launch) {
  return {.usage = "[arguments of torchtitan]",
          .preparation = "export PYTHONPATH=$files${PYTHONPATH:+:$PYTHONPATH}\n",
          .command = planned.torchrun() + R"( -m torchtitan.train --module caravan_plan --config plan "$@")",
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
                                          {"--dispatch", {"flat", "alltoall"}},
                                          {"--compile"},
                                          {"--cp-comm", {"all-gather"}},
                                          {"--tp-overlap"},
                                          {"--method", {"lora"}},
                                          {"--lora-rank"},
                                          {"--lora-targets"},
                                          {"--state-precision", {"bf16", "fp32"}},
                                          {"--gradient-precision", {"fp32"}},
                                          {"--loss-chunks"}},
          .is_chosen_on_gpus = true};
}

}  // namespace caravan::launch
