#include "launch/torchtitan/model.h"

#include <algorithm>
#include <tuple>

#include "base/spelling.h"
#include "launch/architecture.h"

namespace caravan::launch::torchtitan {
namespace {

using model::Rope;
using model::RopeScaling;

std::string rope_config(const Export& planned, const Rope& rope, bool complex, std::int64_t width) {
  planned.refuse_model_if(rope.share < 1, "partial rotary positions");
  const bool known = rope.scaling == RopeScaling::None || rope.scaling == RopeScaling::Yarn ||
                     (rope.scaling == RopeScaling::Llama3 && complex);
  planned.refuse_model_if(!known, fmt::format("{} RoPE scaling", name_of(rope.scaling)));
  planned.refuse_model_if(rope.attention_factor.has_value(), "RoPE's attention_factor");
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

/// The lines that build `layers`, and what the lines after them need.
struct Layers {
  std::string code;
  double norm_epsilon = 0;
  model::Router router;
};

std::string latent_layers(const Export& planned, const Architecture& architecture, bool from_weights,
                          Keywords keywords) {
  const model::LatentAttention& latent = architecture.latent.value();
  planned.refuse_model_if(latent.indexer.top_k > 0, "sparse attention with an indexer");
  planned.refuse_model_if(latent.bias, "biases in latent attention");
  planned.refuse_model_if(!architecture.moe, "latent attention without experts");
  const model::Moe& moe = architecture.moe.value();
  const model::Router& router = architecture.numerics.router;
  planned.refuse_model_if(!std::ranges::is_sorted(architecture.sparse), "dense layers after sparse ones");
  planned.refuse_model_if(moe.shared_width == 0 || moe.shared_width % moe.width != 0,
                          "latent attention without shared experts of the routed ones' width");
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
  keywords.add("router_score_func", router.sigmoid ? "common.Sigmoid.Config()" : "common.Softmax.Config()");
  // The shape's groups are those that were priced, but trained weights need the router that they were trained with.
  if (const auto groups = from_weights ? router.groups : moe.groups; groups.chosen < groups.count) {
    keywords.add("router_num_expert_groups", groups.count);
    keywords.add("router_num_limited_groups", groups.chosen);
  }
  keywords.add("router_route_scale", router.scale);
  keywords.add("aux_loss_coeff", 1e-3);  // its own, until `routers` sets the weight
  return rope_config(planned, architecture.numerics.rope, true, latent.rotary_dim) +
         keywords.assigned("layers", "flavors._build_dsv3_layers");
}

std::string gpt_oss_layers(const Export& planned, const Architecture& architecture, Keywords keywords) {
  const model::Attention& attention = architecture.attention.value();
  const model::Moe& moe = architecture.moe.value();
  bool published = attention.heads == 64 && attention.kv_heads == 8 && attention.head_dim == 64 &&
                   attention.window == 128 && attention.qkv_bias;
  for (int i = 0; i < planned.model.layer_count(); ++i) published = published && architecture.windowed[i] != i % 2;
  planned.refuse_model_if(!published, "other heads or windows than gpt-oss has");
  planned.refuse_model_if(architecture.numerics.swiglu_limit != 7, "another swiglu_limit than gpt-oss has");
  keywords.add("hidden_dim", moe.width);
  keywords.add("num_experts", moe.experts);
  keywords.add("top_k", moe.top_k);
  keywords.add("load_balance_coeff", "None");
  return rope_config(planned, architecture.numerics.rope, false, attention.head_dim) +
         keywords.assigned("layers", "flavors._build_gptoss_layers");
}

void add_heads_and_widths(const model::Model& model, Keywords& keywords) {
  const model::Attention& attention = *model.find<model::Attention>();
  keywords.add("n_heads", attention.heads);
  keywords.add("n_kv_heads", attention.kv_heads);
  if (package_of(model) != Package::Llama) keywords.add("head_dim", attention.head_dim);
  if (const auto* const moe = model.find<model::Moe>()) {
    keywords.add("moe_hidden_dim", moe->width);
    keywords.add("num_experts", moe->experts);
    keywords.add("top_k", moe->top_k);
  } else {
    keywords.add("hidden_dim", model.find<model::Mlp>()->width);
  }
}

std::string grouped_query_layers(const Export& planned, const Architecture& architecture, Keywords keywords) {
  const model::Attention& attention = architecture.attention.value();
  const auto& moe = architecture.moe;
  planned.refuse_model_if(attention.chunk > 0, "chunked attention");
  planned.refuse_model_if(attention.qk_norm && attention.qk_weights != model::NormWeights::OneHead,
                          "a norm on queries and keys that spans all heads");
  planned.refuse_model_if(attention.output_gate || attention.keys != model::KeySource::TwoProjections,
                          "gated attention, or shared keys and values");
  planned.refuse_model_if(attention.qkv_bias || attention.out_bias, "biases in attention");
  planned.refuse_model_if(attention.window > 0 && attention.window < planned.job.seq, "a sliding window");
  planned.refuse_model_if(!attention.rotary || attention.sinks, "attention without RoPE, or with sinks");
  planned.refuse_model_if(moe && (architecture.mlp || moe->shared_width > 0 || architecture.numerics.router.sigmoid),
                          "shared experts, sigmoid routers or dense layers beside grouped-query attention");
  add_heads_and_widths(planned.model, keywords);
  const bool llama = package_of(planned.model) == Package::Llama;
  const std::string_view builder = llama ? "llama3" : moe ? "qwen3_moe" : "qwen3";
  return rope_config(planned, architecture.numerics.rope, llama, attention.head_dim) +
         keywords.assigned("layers", fmt::format("flavors._build_{}_layers", builder)) +
         (llama || attention.qk_norm ? "" : "    for layer in layers:\n        layer.attention.qk_norm = None\n");
}

Layers plain_layers(const Export& planned, bool from_weights, const Keywords& keywords,
                    std::vector<std::string>& notes) {
  const model::Model& model = planned.model;
  const Architecture architecture = read_architecture(planned, notes);
  const auto& [attention, latent, mlp, moe] =
      std::tie(architecture.attention, architecture.latent, architecture.mlp, architecture.moe);
  const model::Numerics& numerics = architecture.numerics;
  const bool gpt_oss = package_of(model) == Package::GptOss;
  planned.refuse_model_if(model.norm_bias || model.positions > 0, "LayerNorm or learned positions");
  planned.refuse_model_if(model.norm_after || model.embedding_norm, "norms after each block or on the embedding");
  planned.refuse_model_if(model.residual_dropout || (attention && attention->dropout) || (latent && latent->dropout),
                          "dropout");
  planned.refuse_model_if((mlp && (mlp->bias || !mlp->gated)) || (moe && !gpt_oss && (moe->bias || !moe->gated)) ||
                              numerics.activation != "silu",
                          "feed-forward blocks other than SwiGLU without biases");
  planned.refuse_model_if(numerics.clip_qkv.has_value(), "clip_qkv");
  planned.refuse_model_if(model.tied_embeddings && (latent || gpt_oss), "tied embeddings in this family");
  return {latent    ? latent_layers(planned, architecture, from_weights, keywords)
          : gpt_oss ? gpt_oss_layers(planned, architecture, keywords)
                    : grouped_query_layers(planned, architecture, keywords),
          numerics.norm_epsilon, numerics.router};
}

/// Qwen3.5's text model, without its vision encoder.
Layers hybrid_layers(const Export& planned, Keywords keywords) {
  const model::Model& model = planned.model;
  planned.refuse_model_if(!model.family.starts_with("qwen3_5"), "linear attention outside Qwen3.5");
  const auto is_full = [](const model::Layer& layer) { return std::holds_alternative<model::Attention>(layer[0]); };
  const auto interval = std::ranges::find_if(model.layers, is_full) - model.layers.begin() + 1;
  bool regular = interval <= model.layer_count();
  for (int i = 0; i < model.layer_count(); ++i)
    regular = regular && is_full(model.layers[i]) == ((i + 1) % interval == 0);
  planned.refuse_model_if(!regular, "full attention at irregular intervals");
  const model::Attention& attention = *model.find<model::Attention>();
  const model::DeltaNet& delta = *model.find<model::DeltaNet>();
  planned.refuse_model_if(attention.qkv_bias || attention.dropout, "biases or dropout in attention");
  planned.refuse_model_if(delta.kernel != 4, "a convolution of other than 4 taps");

  const Field& whole = planned.config.fields;
  const Field config = whole["text_config"].present() ? whole["text_config"] : whole;
  const Field scaling = config["rope_parameters"];
  planned.refuse_model_if(scaling["rope_type"].text("default") != "default", "scaled RoPE in this family");
  const auto of_rope = [&](std::string_view key) { return scaling[key].present() ? scaling[key] : config[key]; };
  const double share = of_rope("partial_rotary_factor").number(0, 1, 0.25);
  const auto rotary = static_cast<std::int64_t>(static_cast<double>(attention.head_dim) * share);
  Keywords rope;
  rope.add("dim", rotary);
  rope.add("max_context_length", planned.job.seq);
  rope.add("theta", of_rope("rope_theta").number(1, 1e30, 1e4));
  rope.add("mrope_section", fmt::format("[{}, 0, 0]", rotary / 2));  // text has one axis of position

  add_heads_and_widths(model, keywords);
  const auto* const moe = model.find<model::Moe>();
  if (moe != nullptr) keywords.add("shared_expert_hidden_dim", moe->shared_width);
  keywords.add("rotary_dim", rotary);
  keywords.add("n_key_heads", delta.key_heads);
  keywords.add("n_value_heads", delta.value_heads);
  keywords.add("key_head_dim", delta.key_dim);
  keywords.add("value_head_dim", delta.value_dim);
  keywords.add("full_attention_interval", interval);
  keywords.add("has_vision_encoder", "False");
  return {rope.assigned("rope", "flavors.MRoPE.Config") +
              keywords.assigned("layers",
                                moe != nullptr ? "flavors._build_qwen35_moe_layers" : "flavors._build_qwen35_layers"),
          config["rms_norm_eps"].number(0, 1, 1e-6),
          {.normalize = true, .aux_loss_coef = config["router_aux_loss_coef"].number(0, 1e6, 1e-3)}};
}

/// Each package reads the tensors by the names of its own family.
void require_loadable(const Export& planned) {
  constexpr std::string_view kAdvice = "use --to trl, or start from a seed by naming a config.json alone";
  const std::string& family = planned.model.family;
  const Package package = package_of(planned.model);
  const Field& config = planned.config.fields;
  const bool named = is_among(family, {"llama", "mistral", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text",
                                       "gpt_oss", "deepseek_v2", "deepseek_v3", "kimi_k2"});
  if (!named) planned.refuse(fmt::format("a start from the weights of a {} model", family), kAdvice);
  if (package == Package::DeepSeek && !config["rope_interleave"].flag(true))
    planned.refuse("a start from weights without rope_interleave", kAdvice);
  const Field quantization = config["quantization_config"];
  const std::string_view readable = package == Package::DeepSeek ? "fp8" : package == Package::GptOss ? "mxfp4" : "-";
  if (quantization.present() && quantization["quant_method"].text("") != readable)
    planned.refuse("a start from these quantized weights", kAdvice);
}

/// Builders differ in what they let their caller set.
std::string routers(const model::Model& model, const model::Router& router, bool from_weights) {
  if (model.experts() == 0) return "";
  const double loss =
      model::default_balancing(router, from_weights ? model::Start::Pretrained : model::Start::Seed).aux_loss;
  // Without a rate there is no bias either, so trained weights get one too.
  const double rate = model::default_balancing(router, model::Start::Seed).bias_rate;
  return fmt::format(
      "    for _, moe, _, _ in model.traverse(common.MoE.Config):\n        moe.router.route_norm = {}\n"
      "        moe.router.aux_loss{}\n        moe.load_balance_coeff = {}\n",
      python_flag(router.normalize), loss > 0 ? fmt::format(".coeff = {}", loss) : " = None",
      rate > 0 ? fmt::format("{}", rate) : "None");
}

constexpr std::string_view kEnds = R"(    small = flavors.build_model_config("debugmodel", parallelism=parallelism)
    model = replace(
        small,
        dim=dim,
        vocab_size=vocabulary,
        max_context_length={seq},
        enable_weight_tying={tied},
        tok_embeddings=replace(
            small.tok_embeddings,
            num_embeddings=vocabulary,
            embedding_dim=dim,
            param_init=flavors.{embedding},
            sharding_config=token_embedding_sharding_config(enable_sp=parallelism.enable_sequence_parallel),
        ),
        layers=layers,
        norm=replace(small.norm, {norm_width}=dim),
        lm_head=replace(small.lm_head, in_features=dim, out_features=vocabulary, param_init=flavors.{head}),
{more}    )
    for _, norm, _, _ in model.traverse({norms}):
        norm.eps = {epsilon}
{routers}    return model
)";

}  // namespace

Package package_of(const model::Model& model) {
  if (model.find<model::DeltaNet>() != nullptr) return Package::QwenHybrid;
  if (model.find<model::LatentAttention>() != nullptr) return Package::DeepSeek;
  const auto* const attention = model.find<model::Attention>();
  if (attention == nullptr) return Package::Llama;
  if (model.experts() > 0) return attention->sinks ? Package::GptOss : Package::Qwen;
  return attention->qk_norm || attention->heads * attention->head_dim != model.hidden ? Package::Qwen : Package::Llama;
}

bool uses_flex_attention(const estimate::Problem& problem, const layout::Layout& layout) {
  return problem.software.precision == cluster::Precision::Fp32 ||
         (layout.cp > 1 && estimate::context_comm_of(problem) != framework::ContextComm::AllToAll);
}

Python write_model(const Export& planned, bool from_weights, std::vector<std::string>& notes) {
  const model::Model& model = planned.model;
  const Package package = package_of(model);
  const bool hybrid = package == Package::QwenHybrid;
  Keywords keywords;
  keywords.add("n_layers", model.layer_count());
  keywords.add("dim", "dim");
  keywords.add("rope", "rope");
  keywords.add("attn_backend", uses_flex_attention(planned.problem, planned.layout) ? "\"flex\"" : "\"varlen\"");
  keywords.add("enable_sp", "parallelism.enable_sequence_parallel");
  if (model.experts() > 0) keywords.add("enable_ep", "parallelism.expert_parallel_degree > 1");
  const Layers layers =
      hybrid ? hybrid_layers(planned, keywords) : plain_layers(planned, from_weights, keywords, notes);
  planned.refuse_if(!model.mtp_layers.empty() && package != Package::DeepSeek, "multi-token prediction in this family",
                    "--no-mtp");
  if (from_weights) require_loadable(planned);

  Keywords more;
  if (hybrid) more.add("vision_encoder", "None");
  if (!model.mtp_layers.empty()) {
    more.add("mtp_layers", fmt::format("flavors._build_mtp_layers(layers[-1], dim=dim, num_mtp_layers={}, "
                                       "enable_sp=parallelism.enable_sequence_parallel)",
                                       model.mtp_layers.size()));
  }
  const std::string ends = fmt::format(
      kEnds, fmt::arg("seq", planned.job.seq), fmt::arg("tied", python_flag(model.tied_embeddings)),
      fmt::arg("embedding", model.tied_embeddings && !hybrid ? "_EMBEDDING_SKIP_INIT" : "_EMBEDDING_INIT"),
      fmt::arg("norm_width", hybrid ? "dim" : "normalized_shape"),
      fmt::arg("head", package == Package::Qwen ? "_LINEAR_INIT" : "_output_linear_init(dim)"),
      fmt::arg("more", more.text),
      fmt::arg("norms",
               hybrid ? "(flavors.OffsetRMSNorm.Config, common.GatedRMSNorm.Config)" : "common.RMSNorm.Config"),
      fmt::arg("epsilon", layers.norm_epsilon), fmt::arg("routers", routers(model, layers.router, from_weights)));
  return {{"from torchtitan.models import common",
           "from torchtitan.models.common.decoder_sharding import token_embedding_sharding_config",
           fmt::format("from torchtitan.models.{} import flavors", name_of(package))},
          fmt::format("    dim, vocabulary = {}, {}\n", model.hidden, model.vocabulary) + layers.code + ends};
}

}  // namespace caravan::launch::torchtitan
