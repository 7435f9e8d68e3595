#include <algorithm>
#include <cmath>

#include "launch/architecture.h"
#include "launch/target.h"

namespace caravan::launch {
namespace {

using cluster::Precision;
using layout::Offload;
using layout::Recompute;
using model::Rope;
using model::RopeScaling;

/// Arguments of Megatron-LM, each a flag with its values.
struct Flags {
  std::vector<std::vector<std::string>> lines;

  template <typename... Values>
  void add(std::string_view flag, const Values&... values) {
    lines.push_back({std::string(flag), fmt::format("{}", values)...});
  }
  template <typename... Values>
  void add_if(bool condition, std::string_view flag, const Values&... values) {
    if (condition) add(flag, values...);
  }
};

/// A list of ones and zeros as the Python expression that Megatron-LM evaluates, with runs shortened.
std::string pattern(const std::vector<int>& marks) {
  std::vector<std::string> runs;
  for (auto first = marks.begin(); first != marks.end();) {
    const auto last = std::find(first, marks.end(), 1 - *first);
    runs.push_back(fmt::format("[{}]*{}", *first, last - first));
    first = last;
  }
  return runs.size() > 4 ? '[' + join(marks, ",") + ']' : '(' + join(runs, "+") + ')';
}

void add_attention(const Architecture& architecture, Flags& flags) {
  if (const auto& latent = architecture.latent) {
    flags.add("--num-attention-heads", latent->heads);
    flags.add("--multi-latent-attention");
    flags.add_if(latent->q_rank > 0, "--q-lora-rank", latent->q_rank);
    flags.add("--kv-lora-rank", latent->kv_rank);
    flags.add("--qk-head-dim", latent->plain_dim);
    flags.add("--qk-pos-emb-head-dim", latent->rotary_dim);
    flags.add("--v-head-dim", latent->value_dim);
    flags.add("--kv-channels", latent->value_dim);
    flags.add("--qk-layernorm");  // here, the norms on the two latents
    return;
  }
  const model::Attention& attention = architecture.attention.value();
  flags.add("--num-attention-heads", attention.heads);
  flags.add_if(attention.kv_heads < attention.heads, "--group-query-attention");
  flags.add_if(attention.kv_heads < attention.heads, "--num-query-groups", attention.kv_heads);
  flags.add("--kv-channels", attention.head_dim);
  flags.add_if(attention.qk_norm, "--qk-layernorm");
  flags.add_if(attention.sinks, "--softmax-type", "learnable");
  if (attention.window == 0) return;
  // Its window leaves the query itself out.
  flags.add("--window-size", fmt::format("{},0", attention.window - 1));
  flags.add_if(std::ranges::count(architecture.windowed, 0) > 0, "--window-attn-skip-freq",
               pattern(architecture.windowed));
}

void add_yarn(const Export& planned, const Rope& rope, bool latent, Flags& flags) {
  flags.add("--rotary-scaling-factor", rope.factor);
  flags.add("--mscale", rope.mscale);
  flags.add("--mscale-all-dim", rope.mscale_all_dim);
  if (latent) {
    planned.refuse_model_if(rope.beta_fast != Rope().beta_fast || rope.beta_slow != Rope().beta_slow || !rope.truncate,
                            "latent attention with YaRN's beta_fast, beta_slow or truncate changed");
    flags.add("--original-max-position-embeddings", rope.original_context);
    return;
  }
  flags.add("--yarn-original-max-position-embeddings", rope.original_context);
  flags.add("--yarn-beta-fast", rope.beta_fast);
  flags.add("--yarn-beta-slow", rope.beta_slow);
  flags.add_if(!rope.truncate, "--no-yarn-correction-range-round-to-int");
}

void add_positions(const Export& planned, const Architecture& architecture, Flags& flags) {
  const model::Model& model = planned.model;
  if (model.positions > 0) {
    planned.refuse_if(planned.job.seq > model.positions, "a sequence longer than the table of learned positions",
                      fmt::format("--seq {}", model.positions));
    flags.add("--position-embedding-type", "learned_absolute");
    flags.add("--max-position-embeddings", model.positions);
    return;
  }
  const Rope& rope = architecture.numerics.rope;
  const bool latent = architecture.latent.has_value();
  const bool yarn = rope.scaling == RopeScaling::Yarn;
  const bool rotary = latent || architecture.attention.value().rotary;
  flags.add("--max-position-embeddings", std::max<std::int64_t>(model.context, planned.job.seq));
  flags.add("--position-embedding-type", !rotary ? "none" : yarn && !latent ? "yarn" : "rope");
  if (!rotary) return;
  flags.add("--rotary-base", std::llround(rope.theta));
  flags.add_if(rope.share < 1, "--rotary-percent", rope.share);
  flags.add_if(latent, "--rope-type", yarn ? "yarn" : "rope");
  flags.add_if(latent && !yarn, "--no-rope-fusion");
  if (yarn) add_yarn(planned, rope, latent, flags);
  if (yarn || rope.scaling == RopeScaling::None) return;

  // It has Llama 3's other constants built in, and interpolates by whole factors.
  const bool linear = rope.scaling == RopeScaling::Linear;
  const bool fits = linear ? rope.factor == std::floor(rope.factor)
                           : rope.original_context == 8192 && rope.low_frequency == 1 && rope.high_frequency == 4;
  planned.refuse_model_if(latent || !fits, fmt::format("these constants of {} RoPE scaling", name_of(rope.scaling)));
  flags.add_if(!linear, "--use-rope-scaling");
  flags.add(linear ? "--rotary-seq-len-interpolation-factor" : "--rope-scaling-factor", rope.factor);
}

void add_experts(const Export& planned, const Architecture& architecture, Flags& flags) {
  const model::Moe& moe = architecture.moe.value();
  const model::Router& router = architecture.numerics.router;
  flags.add("--num-experts", moe.experts);
  flags.add("--moe-router-topk", moe.top_k);
  flags.add("--moe-ffn-hidden-size", moe.width);
  flags.add_if(moe.shared_width > 0, "--moe-shared-expert-intermediate-size", moe.shared_width);
  flags.add_if(moe.shared_gate, "--moe-shared-expert-gate");
  flags.add_if(std::ranges::count(architecture.sparse, 0) > 0, "--moe-layer-freq", pattern(architecture.sparse));
  planned.refuse_model_if(router.sigmoid && !router.normalize, "sigmoid routing without norm_topk_prob");
  flags.add("--moe-router-score-function", router.sigmoid ? "sigmoid" : "softmax");
  flags.add_if(router.biased, "--moe-router-enable-expert-bias");
  flags.add_if(!router.sigmoid && (!router.normalize || moe.top_k == 1), "--moe-router-pre-softmax");
  flags.add_if(router.scale != 1, "--moe-router-topk-scaling-factor", router.scale);
  flags.add_if(router.groups.chosen < router.groups.count, "--moe-router-num-groups", router.groups.count);
  flags.add_if(router.groups.chosen < router.groups.count, "--moe-router-group-topk", router.groups.chosen);
  flags.add("--moe-router-load-balancing-type", router.sigmoid ? "seq_aux_loss" : "aux_loss");
  flags.add("--moe-aux-loss-coeff", architecture.balancing.aux_loss);
  flags.add("--moe-router-dtype", "fp32");
}

/// One switch governs the biases of all layers, and one their activation.
void add_linear_layers(const Export& planned, const Architecture& architecture, Flags& flags) {
  const auto& attention = architecture.attention;
  const auto& mlp = architecture.mlp;
  const auto& moe = architecture.moe;
  const bool bias = attention && attention->out_bias;
  planned.refuse_model_if((mlp && mlp->bias != bias) || (moe && moe->bias != bias) || (bias && !attention->qkv_bias),
                          "biases on only some of the projections");
  flags.add_if(!bias, "--disable-bias-linear");
  flags.add_if(!bias && attention && attention->qkv_bias, "--add-qkv-bias");
  planned.refuse_model_if(mlp && moe && mlp->gated != moe->gated, "gated and plain feed-forward blocks together");
  flags.add("--ffn-hidden-size", mlp ? mlp->width : moe.value().width);
  const std::optional<double>& limit = architecture.numerics.swiglu_limit;
  if (!limit) {
    flags.add_if(mlp ? mlp->gated : moe.value().gated, "--swiglu");
    return;
  }
  flags.add("--quick-geglu");
  flags.add("--glu-linear-offset", 1);
  flags.add("--activation-func-clamp-value", *limit);
}

void add_model(const Export& planned, const Architecture& architecture, Flags& flags) {
  const model::Model& model = planned.model;
  flags.add("--num-layers", model.layer_count());
  flags.add("--hidden-size", model.hidden);
  flags.add("--vocab-size", model.vocabulary);
  flags.add_if(!model.tied_embeddings, "--untie-embeddings-and-output-weights");
  flags.add("--normalization", model.norm_bias ? "LayerNorm" : "RMSNorm");
  flags.add("--norm-epsilon", architecture.numerics.norm_epsilon);
  add_attention(architecture, flags);
  add_positions(planned, architecture, flags);
  add_linear_layers(planned, architecture, flags);
  if (architecture.moe) add_experts(planned, architecture, flags);
  flags.add_if(!model.mtp_layers.empty(), "--mtp-num-layers", model.mtp_layers.size());
  flags.add("--attention-dropout", architecture.numerics.attention_dropout);
  flags.add("--hidden-dropout", architecture.numerics.residual_dropout);
}

/// E is the embedding, t a layer, m a predictor and L the loss.
std::string pipeline_layout(const Export& planned) {
  std::vector<std::string> chunks;
  for (const int layers : planned.plan.layers_per_chunk) {
    chunks.push_back(layers > 1 ? fmt::format("t*{}", layers) : std::string(layers, 't'));
  }
  return 'E' + join(chunks, "|") + std::string(planned.model.mtp_layers.size(), 'm') + 'L';
}

void add_pipeline(const Export& planned, Flags& flags) {
  const layout::Layout& layout = planned.layout;
  const std::vector<int>& chunks = planned.plan.layers_per_chunk;
  flags.add("--pipeline-model-parallel-size", layout.pp);
  if (layout.pp == 1) return;
  // Its other ways to ask for an uneven split have lost layers without a word.
  if (std::ranges::count(chunks, chunks.front()) != std::ssize(chunks)) {
    flags.add("--pipeline-model-parallel-layout", pipeline_layout(planned));
  } else {
    flags.add_if(layout.vpp > 1, "--num-virtual-stages-per-pipeline-rank", layout.vpp);
  }
  flags.add_if(layout.order == layout::Order::DataLast, "--use-tp-pp-dp-mapping");
  if (layout.vpp == 1) return;
  const int micro_batches = layout.micro_batches(planned.job);
  // The last group of micro-batches must fill the pipeline too.
  int group = layout.pp;
  while (micro_batches % group != 0 && micro_batches % group < layout.pp) ++group;
  flags.add_if(group > layout.pp, "--microbatch-group-size-per-virtual-pipeline-stage", group);
  flags.add_if(!planned.software.overlap && layout.pp > 2, "--no-overlap-p2p-communication");
}

void add_degrees(const Export& planned, const Architecture& architecture, Flags& flags) {
  const layout::Layout& layout = planned.layout;
  flags.add("--seq-length", planned.job.seq);
  flags.add("--global-batch-size", planned.job.global_batch);
  flags.add("--micro-batch-size", layout.micro_batch);
  flags.add("--tensor-model-parallel-size", layout.tp);
  flags.add_if(layout.sequence_parallel, "--sequence-parallel");
  flags.add("--context-parallel-size", layout.cp);
  add_pipeline(planned, flags);
  if (!architecture.moe) return;
  flags.add("--expert-model-parallel-size", layout.ep);
  flags.add("--expert-tensor-parallel-size", layout.etp);
  const bool deduplicates = planned.layout.ep > 1 && (planned.software.dispatch == framework::Dispatch::Dedup ||
                                                      planned.software.dispatch == framework::Dispatch::DeepEp);
  flags.add("--moe-token-dispatcher-type", deduplicates ? "flex" : "alltoall");
  flags.add("--moe-grouped-gemm");
  flags.add("--moe-permute-fusion");
  const bool capacity = planned.software.routing == framework::Routing::Capacity;
  planned.refuse_if(deduplicates && capacity, "--dispatch dedup with --routing capacity", "--dispatch flat");
  flags.add_if(capacity, "--moe-expert-capacity-factor", 1);
  flags.add_if(capacity, "--moe-pad-expert-input-to-capacity");
}

void add_full_recomputation(const Export& planned, Flags& flags) {
  // The block method takes one count, and stops at the end of a shorter chunk.
  const int most = std::ranges::max(planned.plan.recomputed_per_chunk());
  if (most == 0) return;
  flags.add("--recompute-granularity", "full");
  flags.add("--recompute-method", planned.recomputes_partly() ? "block" : "uniform");
  flags.add("--recompute-num-layers", planned.recomputes_partly() ? most : 1);
}

std::vector<std::string> recomputed_modules(const Export& planned, const Architecture& architecture) {
  const bool eager = planned.software.attention == framework::AttentionKernel::Eager;
  const bool whole = planned.plan.recomputes_feed_forward;
  std::vector<std::string> modules{eager ? "core_attn" : "layernorm"};
  if (architecture.latent && !eager) modules.emplace_back("mla_up_proj");
  if (architecture.moe && (whole || !eager)) modules.emplace_back(whole ? "moe" : "moe_act");
  if (architecture.mlp && whole) modules.emplace_back("mlp");
  return modules;
}

void add_recomputation(const Export& planned, const Architecture& architecture, Flags& flags) {
  if (planned.layout.recompute == Recompute::Full) add_full_recomputation(planned, flags);
  if (planned.layout.recompute != Recompute::Selective) return;
  flags.add("--recompute-granularity", "selective");
  flags.add("--recompute-modules");
  for (const std::string& module : recomputed_modules(planned, architecture)) flags.lines.back().push_back(module);
}

void add_precision(const Export& planned, Flags& flags) {
  const framework::Software& software = planned.software;
  const bool fp8 = software.precision == Precision::Fp8;
  const bool bf16 = fp8 || software.precision == Precision::Bf16;
  flags.add_if(bf16, "--bf16");
  flags.add_if(software.precision == Precision::Fp16, "--fp16");
  flags.add_if(fp8, "--fp8-format", "hybrid");
  // Its default recipe, delayed scaling, rules out selective recomputation.
  flags.add_if(fp8, "--fp8-recipe", "tensorwise");
  const bool short_gradients = framework::state_bytes(software).gradient < Bytes(4);
  planned.refuse_if(short_gradients && software.precision == Precision::Fp32, "16-bit gradients of fp32 weights",
                    "--gradient-precision fp32");
  planned.refuse_if(bf16 && planned.software.gradient_precision == Precision::Fp16,
                    "fp16 gradients beside bf16 weights", "--gradient-precision bf16");
  flags.add_if(bf16 && short_gradients, "--grad-reduce-in-bf16");
  flags.add_if(software.precision == Precision::Fp16 && !short_gradients, "--accumulate-allreduce-grads-in-fp32");

  const bool eager = software.attention == framework::AttentionKernel::Eager;
  planned.refuse_if(eager && planned.layout.cp > 1, "--cp above 1 with --attention eager", "--cp 1");
  flags.add_if(eager, "--attention-backend", "unfused");
  flags.add("--cross-entropy-loss-fusion");
}

void add_optimizer(const Export& planned, Flags& flags) {
  const layout::Layout& layout = planned.layout;
  const framework::Software& software = planned.software;
  const auto moments = software.state_precision.value_or(framework::StatePrecision::Fp32);
  const bool short_moments = moments == framework::StatePrecision::Bf16;
  const bool on_host = layout.offloads(Offload::Optimizer);
  planned.refuse_if(short_moments && layout.zero == 0, "--state-precision bf16 with --zero 0", "--zero 1");
  const bool distributed = layout.zero > 0;
  flags.add_if(distributed, "--use-distributed-optimizer");
  flags.add_if(short_moments || on_host, "--use-precision-aware-optimizer");
  flags.add_if(short_moments, "--exp-avg-dtype", "bf16");
  flags.add_if(short_moments, "--exp-avg-sq-dtype", "bf16");
  flags.add_if(on_host, "--optimizer-cpu-offload");
  flags.add_if(on_host, "--optimizer-offload-fraction", 1);
  // It keeps at least one layer on the GPU.
  flags.add_if(layout.offloads(Offload::Activations), "--cpu-offloading-num-layers", planned.model.layer_count() - 1);

  const bool fsdp = layout.zero >= 2;
  flags.add_if(fsdp, "--use-megatron-fsdp");
  flags.add_if(fsdp, "--data-parallel-sharding-strategy", layout.zero == 2 ? "optim_grads" : "optim_grads_params");
  flags.add("--ckpt-format", fsdp ? "fsdp_dtensor" : "torch_dist");
  // Otherwise the optimizer's state loads only into the layout that saved it.
  flags.add_if(distributed && !fsdp, "--dist-ckpt-optim-fully-reshardable");
}

/// Where the estimator counts on one micro-batch's all-to-all hiding behind another's compute.
bool overlaps_experts(const Export& planned) {
  const layout::Layout& layout = planned.layout;
  const framework::Software& software = planned.software;
  return software.overlap && software.framework.overlap.expert > 0 && layout.ep > 1 &&
         (layout.pp == 1 || layout.vpp > 1) && layout.micro_batches(planned.job) > 1 &&
         layout.recompute != Recompute::Full && software.routing != framework::Routing::Capacity;
}

/// Returns whether the all-to-all overlaps.
bool add_overlaps(const Export& planned, Flags& flags, std::vector<std::string>& notes) {
  if (!planned.software.overlap) return false;
  flags.add("--overlap-grad-reduce");
  flags.add_if(planned.layout.zero > 0, "--overlap-param-gather");
  flags.add_if(planned.layout.sequence_parallel && planned.software.framework.overlap.tensor > 0, "--tp-comm-overlap");
  if (!overlaps_experts(planned) || planned.plan.recomputes_feed_forward) return false;
  const bool possible = planned.software.precision != Precision::Fp32 && planned.model.mtp_layers.size() <= 1;
  flags.add_if(possible, "--overlap-moe-expert-parallel-comm");
  if (!possible) {
    notes.emplace_back(
        "Megatron-LM cannot overlap the all-to-all in fp32 or with several MTP layers, so "
        "expect a slower step than predicted");
  }
  return possible;
}

/// No value holds users' text, and so none holds a quote.
std::string shell_word(const std::string& word) {
  return word.find_first_of("*|[(") == std::string::npos ? word : '\'' + word + '\'';
}

constexpr std::string_view kScript = R"(#!/usr/bin/env bash
{heading}#
# Run it on every node, in a checkout of Megatron-LM. Its arguments are passed on: give the data, the tokenizer, the
# learning rate and --train-iters. With none, it trains for 20 steps on random tokens.
set -euo pipefail
(($#)) || set -- --mock-data --tokenizer-type NullTokenizer --train-iters 20 --lr 1e-5 --log-interval 1 --log-throughput \
  --eval-iters 0 --eval-interval 1000
export CUDA_DEVICE_MAX_CONNECTIONS={connections}
exec {torchrun} \
  pretrain_gpt.py \
{flags}  "$@"
)";

Launch to_megatron(const Export& planned) {
  if (planned.software.method != framework::Method::Full) {
    planned.refuse(fmt::format("--method {}, which Megatron-LM has no arguments for", name_of(planned.software.method)),
                   "use --to trl");
  }
  Launch launch;
  const Architecture architecture = read_architecture(planned, launch.notes);
  Flags flags;
  add_model(planned, architecture, flags);
  add_degrees(planned, architecture, flags);
  add_recomputation(planned, architecture, flags);
  add_precision(planned, flags);
  add_optimizer(planned, flags);
  // One connection keeps collectives ahead of the compute that hides them; FSDP and the all-to-all need more.
  const int connections = add_overlaps(planned, flags, launch.notes) || planned.layout.zero >= 2 ? 32 : 1;

  const bool deduplicated =
      planned.software.dispatch.value_or(planned.software.framework.design.dispatch) == framework::Dispatch::Dedup;
  if (planned.software.dispatch == framework::Dispatch::Dedup && planned.layout.ep > 1) {
    launch.notes.emplace_back("the flex dispatcher needs DeepEP; without it, plan again with --dispatch flat");
  } else if (deduplicated && planned.layout.ep > 1 && planned.software.routing != framework::Routing::Capacity) {
    launch.notes.emplace_back(
        "the prediction assumes that a token crosses to each node once, as with DeepEP. The launch uses the alltoall "
        "dispatcher, which needs no extra package; with DeepEP installed, pass --moe-token-dispatcher-type flex");
  }

  std::vector<std::string> words;
  std::string lines;
  for (const std::vector<std::string>& line : flags.lines) {
    words.insert(words.end(), line.begin(), line.end());
    lines += ' ';
    for (const std::string& word : line) lines += ' ' + shell_word(word);
    lines += " \\\n";
  }
  launch.text = fmt::format(kScript, fmt::arg("heading", planned.heading()), fmt::arg("connections", connections),
                            fmt::arg("torchrun", planned.torchrun()), fmt::arg("flags", lines));
  launch.arguments = words;
  launch.environment.emplace().emplace("CUDA_DEVICE_MAX_CONNECTIONS", std::to_string(connections));
  return launch;
}

JobStep megatron_step(const Export& /*planned*/, const std::string& launch) {
  return {.usage = "--save FOLDER --load FOLDER --save-interval N [other arguments], in a checkout of Megatron-LM",
          .preparation = "(($# == 0)) || set -- \"$@\" --exit-signal-handler\n",
          .command = R"(bash "$files/megatron.sh" "$@")",
          .files = {{"megatron.sh", launch}},
          .notes = {"the job saves, and is requeued, only if you pass --save and --load with one folder"},
          .resumes = R"([[ " $* " == *" --save"[\ =]* && " $* " == *" --load"[\ =]* ]])"};
}

CloudSetup megatron_on_cloud(const CloudRun& run) {
  return {
      "",
      fmt::format(R"(--data-path "$DATA" --train-iters {} --save /checkpoints --load /checkpoints --save-interval {})",
                  run.steps, run.checkpoint_every),
      "launch the task from a checkout of Megatron-LM; add its installation to setup, and a tokenizer and --lr to run"};
}

}  // namespace

Target megatron_target() {
  return {.name = "megatron",
          .help = "a shell script",
          .write = to_megatron,
          .runner = Runner{megatron_step, megatron_on_cloud},
          .profile = "megatron",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--cp"},
                                          {"--pp"},
                                          {"--vpp"},
                                          {"--ep"},
                                          {"--etp"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute"},
                                          {"--offload"},
                                          {"--sequence-parallel"},
                                          {"--schedule", {"interleaved"}},
                                          {"--order"},
                                          {"--layers-per-chunk"},
                                          {"--recomputed-per-chunk"},
                                          {"--precision"},
                                          {"--attention"},
                                          {"--dispatch"},
                                          {"--fp8-recipe"},
                                          {"--tp-overlap"},
                                          {"--ep-overlap"},
                                          {"--cp-comm"},
                                          {"--cuda-graphs"},
                                          {"--fused-loss"},
                                          {"--recompute-modules"},
                                          {"--overlap"},
                                          {"--selective"},
                                          {"--routing"},
                                          {"--state-precision", {"bf16", "fp32"}},
                                          {"--gradient-precision"},
                                          {"--loss-chunks", {"1"}}},
          .is_chosen_on_gpus = true};
}

}  // namespace caravan::launch
