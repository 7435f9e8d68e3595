#include <algorithm>
#include <tuple>

#include "launch/torchtitan.h"

// torchtitan knows models by named sizes only, so these call the builders that those sizes are made with.
namespace caravan::launch {
namespace {

using model::Rope;
using model::RopeScaling;

std::string_view attention_backend(const Subject& subject) {
  const bool flex = subject.layout.cp > 1 || subject.software.precision == cluster::Precision::Fp32;
  return flex ? "\"flex\"" : "\"varlen\"";
}

std::string rope_config(const Subject& subject, const Rope& rope, bool complex, std::int64_t width) {
  subject.refuse_model_if(rope.share < 1, "partial rotary positions");
  subject.refuse_model_if(rope.scaling == RopeScaling::Linear || (rope.scaling == RopeScaling::Llama3 && !complex),
                          fmt::format("{} RoPE scaling", name_of(rope.scaling)));
  Keywords keywords;
  keywords.add("dim", width);
  keywords.add("max_context_length", subject.job.seq);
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

Layers latent_layers(const Subject& subject, const Architecture& architecture, Keywords keywords) {
  const model::LatentAttention& latent = architecture.latent.value();
  subject.refuse_model_if(!architecture.moe, "latent attention without experts");
  const model::Moe& moe = architecture.moe.value();
  const model::Router& router = architecture.numerics.router;
  subject.refuse_model_if(!std::ranges::is_sorted(architecture.sparse), "dense layers after sparse ones");
  subject.refuse_model_if(moe.shared_width % moe.width != 0, "shared experts of another width than the routed ones");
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
  return {"deepseek_v3", rope_config(subject, architecture.numerics.rope, true, latent.rotary_dim) +
                             keywords.assigned("layers", "flavors._build_dsv3_layers")};
}

Layers gpt_oss_layers(const Subject& subject, const Architecture& architecture, Keywords keywords) {
  const model::Attention& attention = architecture.attention.value();
  const model::Moe& moe = architecture.moe.value();
  bool usual = attention.heads == 64 && attention.kv_heads == 8 && attention.head_dim == 64 && attention.window == 128;
  for (int i = 0; i < subject.model.layer_count(); ++i) usual = usual && architecture.windowed[i] != i % 2;
  subject.refuse_model_if(!usual, "other heads or windows than gpt-oss has");
  keywords.add("hidden_dim", moe.width);
  keywords.add("num_experts", moe.experts);
  keywords.add("top_k", moe.top_k);
  keywords.add("load_balance_coeff", "None");
  return {"gpt_oss", rope_config(subject, architecture.numerics.rope, false, attention.head_dim) +
                         keywords.assigned("layers", "flavors._build_gptoss_layers")};
}

Layers grouped_query_layers(const Subject& subject, const Architecture& architecture, Keywords keywords) {
  const model::Attention& attention = architecture.attention.value();
  const auto& moe = architecture.moe;
  subject.refuse_model_if(attention.qkv_bias || attention.out_bias, "biases in attention");
  subject.refuse_model_if(attention.window > 0 && attention.window < subject.job.seq, "a sliding window");
  subject.refuse_model_if(!attention.rotary || attention.sinks, "attention without RoPE, or with sinks");
  subject.refuse_model_if(moe && (architecture.mlp || moe->shared_width > 0),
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
  const bool llama = !moe && !attention.qk_norm && attention.heads * attention.head_dim == subject.model.hidden;
  std::string code = rope_config(subject, architecture.numerics.rope, llama, attention.head_dim);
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

}  // namespace

Python torchtitan_model(const Subject& subject, const Architecture& architecture) {
  const model::Model& model = subject.model;
  const auto& [attention, latent, mlp, moe] =
      std::tie(architecture.attention, architecture.latent, architecture.mlp, architecture.moe);
  const bool gpt_oss = architecture.numerics.swiglu_limit && moe;
  subject.refuse_model_if(model.norm_bias || model.positions > 0, "LayerNorm or learned positions");
  subject.refuse_model_if(model.residual_dropout || (attention && attention->dropout) || (latent && latent->dropout),
                          "dropout");
  subject.refuse_model_if((mlp && (mlp->bias || !mlp->gated)) || (moe && !gpt_oss && (moe->bias || !moe->gated)),
                          "feed-forward blocks other than SwiGLU without biases");
  subject.refuse_model_if(model.tied_embeddings && (latent || gpt_oss), "tied embeddings in this family");
  subject.refuse_if(!model.predictors.empty() && !latent, "multi-token prediction in this family", "--no-mtp");

  Keywords keywords;
  keywords.add("n_layers", model.layer_count());
  keywords.add("dim", "dim");
  keywords.add("rope", "rope");
  keywords.add("attn_backend", attention_backend(subject));
  keywords.add("enable_sp", "parallelism.enable_sequence_parallel");
  if (moe) keywords.add("enable_ep", "parallelism.expert_parallel_degree > 1");
  const auto build = latent ? latent_layers : gpt_oss ? gpt_oss_layers : grouped_query_layers;
  const auto [package, code] = build(subject, architecture, keywords);

  Keywords predictors;
  if (!model.predictors.empty()) {
    predictors.add("mtp_layers", fmt::format("flavors._build_mtp_layers(layers[-1], dim=dim, num_mtp_layers={}, "
                                             "enable_sp=parallelism.enable_sequence_parallel)",
                                             model.predictors.size()));
  }
  return {{"from torchtitan.models import common", fmt::format("from torchtitan.models.{} import flavors", package)},
          fmt::format("    dim, vocabulary = {}, {}\n", model.hidden, model.vocabulary) + code +
              fmt::format(kEnds, fmt::arg("seq", subject.job.seq), fmt::arg("tied", python_flag(model.tied_embeddings)),
                          fmt::arg("embedding", model.tied_embeddings ? "_EMBEDDING_SKIP_INIT" : "_EMBEDDING_INIT"),
                          fmt::arg("head", package == "qwen3" ? "_LINEAR_INIT" : "_output_linear_init(dim)"),
                          fmt::arg("predictors", predictors.text),
                          fmt::arg("epsilon", architecture.numerics.norm_epsilon))};
}

}  // namespace caravan::launch
