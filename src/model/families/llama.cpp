#include <cmath>

#include "model/families/common.h"
#include "model/families/families.h"

// Llama, and the families that differ from it in a detail or two.
namespace caravan::model::families {
namespace {

constexpr Defaults kMistral{.vocabulary = 32000, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 8};

Model uniform(const Field& config, const Defaults& defaults, const Layer& layer) {
  Model model = skeleton(config, defaults);
  model.layers.assign(model.layers.size(), layer);
  return model;
}

Attention biased_attention(const Field& config, const Defaults& defaults, bool by_default = false) {
  Attention attention = attention_heads(config, defaults);
  attention.qkv_bias = attention.out_bias = config["attention_bias"].flag(by_default);
  return attention;
}

Attention windowed_attention(const Field& config, const Defaults& defaults, std::int64_t default_window) {
  Attention attention = attention_heads(config, defaults);
  attention.window = window(config, default_window);
  return attention;
}

Attention with_norm_across_heads(Attention attention) {
  attention.qk_norm = true;
  attention.qk_weights = NormWeights::AllHeads;
  return attention;
}

/// The listed layers, or else every so many.
std::vector<bool> llama4_sparse_layers(const Field& config, int layers) {
  const Field listed = config["moe_layers"];
  const std::int64_t step = config["interleave_moe_layer_step"].integer({1, kMaxLayers}, 1);
  std::vector<bool> sparse(kMaxLayers);
  for (const Field& index : listed.items()) sparse[index.integer({0, kMaxLayers - 1})] = true;
  for (int i = 0; i < layers && !listed.present(); ++i) sparse[i] = (i + 1) % step == 0;
  return sparse;
}

Model llama(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 32000, .hidden = 4096, .layers = 32, .heads = 32};
  const Mlp mlp{width(config["intermediate_size"], 11008), config["mlp_bias"].flag(false)};
  return uniform(config, kDefaults, {biased_attention(config, kDefaults), mlp});
}

Model mistral(const Field& config) {
  Model model = skeleton(config, kMistral);
  // transformers loads a Mistral config that has `layer_types` as Ministral, which honours them.
  add_attention(model, config, windowed_attention(config, kMistral, 4096), [](int) { return true; });
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 14336)});
  return model;
}

Model mixtral(const Field& config) {
  const Moe moe = experts_only(config, "intermediate_size", {8, 2, 14336});
  return uniform(config, kMistral, {windowed_attention(config, kMistral, 0), moe});
}

Model phi3(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 32064, .hidden = 3072, .layers = 32, .heads = 32};
  const Mlp mlp{width(config["intermediate_size"], 8192)};
  Model model = uniform(config, kDefaults, {windowed_attention(config, kDefaults, 0), mlp});
  model.residual_dropout = drops(config["resid_pdrop"]);
  return model;
}

Model olmo2(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 50304, .hidden = 4096, .layers = 32, .heads = 32};
  const Mlp mlp{width(config["intermediate_size"], 11008)};
  Model model = uniform(config, kDefaults, {with_norm_across_heads(biased_attention(config, kDefaults)), mlp});
  model.norm_before = false;
  model.norm_after = true;
  return model;
}

Model olmoe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 50304, .hidden = 2048, .layers = 16, .heads = 16};
  const Moe moe = experts_only(config, "intermediate_size", {64, 8, 2048});
  return uniform(config, kDefaults, {with_norm_across_heads(biased_attention(config, kDefaults)), moe});
}

Model minimax_m2(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 200064, .hidden = 3072, .layers = 62, .heads = 48, .kv_heads = 8, .head_dim = 128};
  const Moe moe = experts_only(config, "intermediate_size", {256, 8, 1536});
  Model model = uniform(config, kDefaults, {with_norm_across_heads(attention_heads(config, kDefaults)), moe});
  if (config["use_mtp"].flag(true)) {
    model.mtp_layers.assign(config["num_mtp_modules"].integer({0, kMaxMtpLayers}, 0), model.layers.back());
  }
  return model;
}

Model granitemoe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 32000, .hidden = 4096, .layers = 32, .heads = 32};
  const Moe moe = experts_only(config, "intermediate_size", {8, 2, 11008});
  return uniform(config, kDefaults, {biased_attention(config, kDefaults), moe});
}

Model gpt_oss(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 201088, .hidden = 2880, .layers = 36, .heads = 64, .kv_heads = 8, .head_dim = 64};
  Model model = skeleton(config, kDefaults);
  Attention attention = biased_attention(config, kDefaults, true);
  attention.window = window(config, 128);
  attention.sinks = true;
  add_attention(model, config, attention, [](int i) { return i % 2 == 0; });
  Moe moe = experts_only(config, "intermediate_size", {128, 4, 2880});
  moe.bias = true;
  add_to_every_layer(model, moe);
  return model;
}

Model llama4_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 202048, .hidden = 5120, .layers = 48, .heads = 40, .kv_heads = 8, .head_dim = 128};
  Model model = skeleton(config, kDefaults);
  Attention attention = biased_attention(config, kDefaults);
  attention.qk_weights = NormWeights::None;
  const Field chunk_size = config["attention_chunk_size"];
  const std::int64_t chunk = chunk_size.is_null() ? 0 : chunk_size.integer({1, kMaxSequence}, 8192);
  const Mlp mlp{width(config["intermediate_size_mlp"], 16384)};
  Moe moe = experts_only(config, "intermediate_size", {16, 1, 8192});
  moe.shared_width = moe.width;

  const auto sparse = llama4_sparse_layers(config, model.layer_count());
  const auto rotary = rotary_layers(config, model.layer_count());
  const auto chunked = layers_marked(config["layer_types"], model, "chunked_attention", "full_attention",
                                     [&](int i) { return rotary[i]; });
  for (int i = 0; i < model.layer_count(); ++i) {
    attention.rotary = rotary[i];
    attention.qk_norm = config["use_qk_norm"].flag(true) && rotary[i];
    attention.chunk = chunked[i] ? chunk : 0;
    model.layers[i] = {attention, sparse[i] ? Block(moe) : Block(mlp)};
  }
  return model;
}

void mixtral_keys(const Field& config, const Model& /*model*/, Numerics& numerics) {
  numerics.router.normalize = true;
  numerics.unsupported_if(config["router_jitter_noise"].number(0, 1, 0) != 0, config["router_jitter_noise"]);
}

void minimax_keys(const Field& config, const Model& model, Numerics& numerics) {
  mixtral_keys(config, model, numerics);
  numerics.router.sigmoid = numerics.router.biased = true;
  const Field turned = config["rotary_dim"];
  const Field rope = config.any_of({"rope_scaling", "rope_parameters"});
  if (!turned.present() || config["partial_rotary_factor"].present() || rope["partial_rotary_factor"].present()) return;
  const std::int64_t head = model.find<Attention>()->head_dim;
  numerics.rope.width = turned.integer({2, head});
  numerics.rope.share = static_cast<double>(numerics.rope.width) / static_cast<double>(head);
  numerics.unsupported_if(numerics.rope.width % 2 != 0 || head % 2 != 0, turned, "it and head_dim must be even");
}

void granite_keys(const Field& config, const Model& model, Numerics& numerics) {
  const auto factor = [&](std::string_view key) { return config[key].number(1e-9, 1e9, 1); };
  numerics.router.normalize = true;
  numerics.multipliers = {
      .embedding = factor("embedding_multiplier"),
      .attention = factor("attention_multiplier") * std::sqrt(static_cast<double>(model.find<Attention>()->head_dim)),
      .residual = factor("residual_multiplier"),
      .logits = 1 / factor("logits_scaling")};
}

void llama4_keys(const Field& config, const Model& model, Numerics& numerics) {
  numerics.router.sigmoid = true;
  numerics.router.normalize = false;
  numerics.rope.interleaved = true;
  // The layers without positions scale their queries from this position on.
  const std::int64_t first_scaled = config["floor_scale"].integer({1, kMaxSequence}, 8192);
  const std::int64_t chunk = model.find<Attention>()->chunk;
  numerics.unsupported_if(chunk == 0 || chunk > first_scaled, config["attn_temperature_tuning"]);
}

void phi3_keys(const Field& config, const Model& /*model*/, Numerics& numerics) {
  numerics.residual_dropout = config["resid_pdrop"].number(0, 1, 0);
  if (numerics.rope.scaling == RopeScaling::Yarn) {
    config.any_of({"rope_scaling", "rope_parameters"}).refuse("in this family yarn is an old name for longrope");
  }
}

void olmoe_keys(const Field& config, const Model& model, Numerics& numerics) {
  // transformers honours it with some attention kernels and not with others.
  numerics.unsupported_if(config["sliding_window"].present(), config["sliding_window"]);
  const Attention& attention = *model.find<Attention>();
  numerics.unsupported_if(attention.heads * attention.head_dim != model.hidden,
                          config.any_of({"head_dim", "hidden_size"}),
                          "this family's heads must add up to the hidden size");
  if (const Field clip = config["clip_qkv"]; clip.present()) numerics.clip_qkv = clip.number(0, 1e30);
}

void gpt_oss_keys(const Field& config, const Model& /*model*/, Numerics& numerics) {
  numerics.router.normalize = true;
  numerics.swiglu_limit = config["swiglu_limit"].number(1e-9, 1e9, 7);
  numerics.swiglu_alpha = config["swiglu_alpha"].number(1e-9, 1e9, numerics.swiglu_alpha);
  numerics.activation = "silu";
  if (config.any_of({"rope_scaling", "rope_parameters"}).present()) return;
  Rope& rope = numerics.rope;
  rope.scaling = RopeScaling::Yarn;
  rope.factor = 32;
  rope.original_context = 4096;
  rope.truncate = false;
}

}  // namespace

std::vector<Family> llama_rows() {
  constexpr NumericsReader kLlama4{
      .norm_epsilon = 1e-5, .rope_theta = 5e5, .context = 131072, .aux_loss_coef = 1e-3, .own_keys = llama4_keys};
  return {
      {.type = "gpt_oss",
       .shape = gpt_oss,
       .numerics = NumericsReader{.norm_epsilon = 1e-5,
                                  .rope_theta = 1.5e5,
                                  .context = 131072,
                                  .aux_loss_coef = 1e-3,
                                  .own_keys = gpt_oss_keys},
       .tensors = TensorNames{.experts = ExpertStorage::Interleaved, .router = "router", .loaded_router = "router"}},
      {.type = "granitemoe",
       .shape = granitemoe,
       .numerics = NumericsReader{.context = 2048, .aux_loss_coef = 1e-3, .own_keys = granite_keys},
       .tensors = TensorNames{.moe_block = "block_sparse_moe",
                              .experts = ExpertStorage::Stacked,
                              .router = "router.layer",
                              .loaded_block = "block_sparse_moe",
                              .loaded_router = "router"}},
      {.type = "llama", .shape = llama, .numerics = NumericsReader{.context = 2048}, .tensors = TensorNames{}},
      {.type = "llama4", .shape = llama4_text, .numerics = kLlama4, .multimodal = true},
      {.type = "llama4_text", .shape = llama4_text, .numerics = kLlama4},
      {.type = "minimax_m2",
       .shape = minimax_m2,
       .numerics = NumericsReader{.rope_theta = 5e6,
                                  .context = 196608,
                                  .rotary_share = 1,
                                  .aux_loss_coef = 1e-3,
                                  .own_keys = minimax_keys},
       .tensors =
           TensorNames{
               .moe_block = "block_sparse_moe", .expert = {"w1", "w3", "w2"}, .router_bias = "e_score_correction_bias"},
       .balanced_by_bias = true},
      {.type = "ministral", .shape = mistral, .numerics = NumericsReader{.context = 131072}, .tensors = TensorNames{}},
      {.type = "mistral", .shape = mistral, .numerics = NumericsReader{.context = 131072}, .tensors = TensorNames{}},
      {.type = "mixtral",
       .shape = mixtral,
       .numerics = NumericsReader{.norm_epsilon = 1e-5,
                                  .rope_theta = 1e6,
                                  .context = 131072,
                                  .aux_loss_coef = 1e-3,
                                  .own_keys = mixtral_keys},
       .tensors = TensorNames{"block_sparse_moe", {"w1", "w3", "w2"}}},
      {.type = "olmo2", .shape = olmo2},
      {.type = "olmoe",
       .shape = olmoe,
       .numerics =
           NumericsReader{
               .norm_epsilon = 1e-5, .context = 4096, .aux_loss_coef = 1e-2, .pad_token = 1, .own_keys = olmoe_keys},
       .tensors = TensorNames{}},
      {.type = "phi3",
       .shape = phi3,
       .numerics = NumericsReader{.norm_epsilon = 1e-5, .context = 4096, .rotary_share = 1, .own_keys = phi3_keys},
       .fused_qkv = true},
  };
}

}  // namespace caravan::model::families
