#include "launch/megatron/model_arguments.h"

#include <algorithm>
#include <cmath>

namespace caravan::launch::megatron {
namespace {

using model::Rope;
using model::RopeScaling;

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

void add_indexer(const Export& planned, const model::Indexer& indexer, Flags& flags) {
  constexpr double kIndexerLoss = 1e-3;  // NVIDIA's for GLM-5; without a loss the indexer learns nothing
  flags.add("--experimental-attention-variant", "dsa");
  flags.add("--dsa-indexer-n-heads", indexer.heads);
  flags.add("--dsa-indexer-head-dim", indexer.head_dim);
  flags.add("--dsa-indexer-topk", indexer.top_k);
  flags.add_if(planned.config.fields["indexer_rope_interleave"].flag(planned.model.family == "glm_moe_dsa"),
               "--dsa-indexer-rope-interleaved");
  flags.add("--no-dsa-indexer-rotate-activation");
  flags.add("--dsa-indexer-k-norm-epsilon", 1e-6);
  flags.add("--dsa-indexer-loss-coeff", kIndexerLoss);
  flags.add("--dsa-indexer-use-sparse-loss");
  // Its default computes every score, and masks most.
  flags.add("--dsa-kernel-backend", has_cudnn_indexer(planned.cluster.accelerator) ? "cudnn" : "tilelang");
}

void add_delta_net(const Export& planned, const Architecture& architecture, Flags& flags) {
  const model::DeltaNet& delta = architecture.delta_net.value();
  planned.refuse_if(!planned.model.mtp_layers.empty() && architecture.linear.back() == 1,
                    "multi-token prediction after a last layer of linear attention", "--no-mtp");
  flags.add("--experimental-attention-variant", "gated_delta_net");
  flags.add("--linear-attention-freq", pattern(architecture.linear));
  flags.add("--linear-num-key-heads", delta.key_heads);
  flags.add("--linear-num-value-heads", delta.value_heads);
  flags.add("--linear-key-head-dim", delta.key_dim);
  flags.add("--linear-value-head-dim", delta.value_dim);
  flags.add("--linear-conv-kernel-dim", delta.kernel);
}

void add_attention(const Export& planned, const Architecture& architecture, Flags& flags) {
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
    if (latent->indexer.top_k > 0) add_indexer(planned, latent->indexer, flags);
    return;
  }
  const model::Attention& attention = architecture.attention.value();
  flags.add("--num-attention-heads", attention.heads);
  flags.add_if(attention.kv_heads < attention.heads, "--group-query-attention");
  flags.add_if(attention.kv_heads < attention.heads, "--num-query-groups", attention.kv_heads);
  flags.add("--kv-channels", attention.head_dim);
  flags.add_if(attention.qk_norm, "--qk-layernorm");
  flags.add_if(attention.sinks, "--softmax-type", "learnable");
  flags.add_if(attention.output_gate, "--attention-output-gate");
  if (architecture.delta_net) add_delta_net(planned, architecture, flags);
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
    planned.refuse_model_if(!rope.truncate, "latent attention with YaRN's truncate off");
    flags.add("--original-max-position-embeddings", rope.original_context);
    return;
  }
  planned.refuse_if(!planned.model.mtp_layers.empty(), "multi-token prediction with YaRN", "--no-mtp");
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
  flags.add_if(latent && (!yarn || architecture.latent->indexer.top_k > 0), "--no-rope-fusion");
  flags.add_if(!latent && rope.interleaved, "--rotary-interleaved");
  flags.add_if(std::ranges::count(architecture.unrotated, 1) > 0, "--no-rope-freq", pattern(architecture.unrotated));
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
  // It normalises the sigmoid scores of several experts, and never of one.
  planned.refuse_model_if(router.sigmoid && !router.normalize && moe.top_k > 1,
                          "sigmoid routing without norm_topk_prob");
  flags.add_if(planned.model.family.starts_with("llama4"), "--moe-apply-probs-on-input");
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
  // Grouped experts add their bias themselves.
  flags.add_if(bias && moe, "--no-bias-dropout-fusion");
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

}  // namespace

Flags model_arguments(const Export& planned, const Architecture& architecture) {
  Flags flags;
  const model::Model& model = planned.model;
  flags.add("--num-layers", model.layer_count());
  flags.add("--hidden-size", model.hidden);
  flags.add("--vocab-size", model.vocabulary);
  flags.add_if(!model.tied_embeddings, "--untie-embeddings-and-output-weights");
  flags.add("--normalization", model.norm_bias ? "LayerNorm" : "RMSNorm");
  flags.add("--norm-epsilon", architecture.numerics.norm_epsilon);
  // The families that gate their attention also store their norms' weights less one.
  flags.add_if(architecture.attention && architecture.attention->output_gate, "--apply-layernorm-1p");
  add_attention(planned, architecture, flags);
  add_positions(planned, architecture, flags);
  add_linear_layers(planned, architecture, flags);
  if (architecture.moe) add_experts(planned, architecture, flags);
  flags.add_if(!model.mtp_layers.empty(), "--mtp-num-layers", model.mtp_layers.size());
  flags.add("--attention-dropout", architecture.numerics.attention_dropout);
  flags.add("--hidden-dropout", architecture.numerics.residual_dropout);
  return flags;
}

void add_model_notes(const Architecture& architecture, std::vector<std::string>& notes) {
  const Rope& rope = architecture.numerics.rope;
  const Rope fixed;
  if (!architecture.latent || (rope.beta_fast == fixed.beta_fast && rope.beta_slow == fixed.beta_slow)) return;
  notes.push_back(fmt::format(
      "Megatron-LM has no argument for YaRN's betas under latent attention, and takes {} and {}. That costs "
      "the same, but to match published weights set beta_fast = {} and beta_slow = {} in its "
      "MLATransformerConfig",
      fixed.beta_fast, fixed.beta_slow, rope.beta_fast, rope.beta_slow));
}

}  // namespace caravan::launch::megatron
