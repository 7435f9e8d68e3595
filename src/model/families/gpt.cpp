#include "model/families/common.h"
#include "model/families/families.h"

// GPT-2 and its descendants: LayerNorm, two-matrix MLPs, and their own names for the common keys.
namespace caravan::model::families {
namespace {

/// Each of the common keys under the family's name for it. As in transformers, the common name wins.
struct Spelling {
  std::string_view hidden = "hidden_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
};

Model classic(const Field& config, const Spelling& keys, const Defaults& defaults, Attention attention, Mlp mlp) {
  Model model = skeleton(config, defaults);
  model.hidden = width(config.any_of({"hidden_size", keys.hidden}), defaults.hidden);
  const Field heads = config.any_of({"num_attention_heads", keys.heads});
  attention.heads = attention.kv_heads = head_count(heads, defaults.heads);
  if (model.hidden % attention.heads != 0) heads.refuse(fmt::format("must divide the hidden size, {}", model.hidden));
  attention.head_dim = model.hidden / attention.heads;
  if (mlp.width == 0) mlp.width = 4 * model.hidden;
  mlp.gated = false;
  const Field layers = config.any_of({"num_hidden_layers", keys.layers});
  model.layers.assign(layers.integer({1, kMaxLayers}, defaults.layers), {attention, mlp});
  return model;
}

Model gpt2(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 50257, .hidden = 768, .layers = 12, .heads = 12, .tied = true};
  const Field cross = config["add_cross_attention"];
  if (cross.flag(false)) cross.refuse("only decoder-only models are known");
  const Attention attention{
      .qkv_bias = true, .out_bias = true, .rotary = false, .dropout = drops(config["attn_pdrop"], 0.1)};
  Model model =
      classic(config, {"n_embd", "n_layer", "n_head"}, kDefaults, attention, {width(config["n_inner"], 0), true});
  model.positions = config.any_of({"max_position_embeddings", "n_positions"}).integer({1, kMaxSequence}, 1024);
  model.context = model.positions;
  model.norm_bias = true;
  model.embedding_dropout = drops(config["embd_pdrop"], 0.1);
  model.residual_dropout = drops(config["resid_pdrop"], 0.1);
  return model;
}

Model bloom(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 250880, .hidden = 64, .layers = 2, .heads = 8, .tied = true};
  const Attention attention{
      .qkv_bias = true, .out_bias = true, .rotary = false, .dropout = drops(config["attention_dropout"])};
  Model model = classic(config, {"n_embed", "n_layer", "n_head"}, kDefaults, attention, {.bias = true});
  model.norm_bias = model.embedding_norm = true;
  model.residual_dropout = drops(config["hidden_dropout"]);
  return model;
}

Model gpt_neox(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 50432, .hidden = 6144, .layers = 44, .heads = 64};
  const bool bias = config["attention_bias"].flag(true);
  const Attention attention{.qkv_bias = bias, .out_bias = bias, .dropout = drops(config["attention_dropout"])};
  Model model = classic(config, {}, kDefaults, attention, {width(config["intermediate_size"], 24576), true});
  model.norm_bias = true;
  model.embedding_dropout = model.residual_dropout = drops(config["hidden_dropout"]);
  return model;
}

Model mpt(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 50368, .hidden = 2048, .layers = 24, .heads = 16, .tied = true};
  const Field options = config["attn_config"];
  const Attention attention{.rotary = false, .dropout = drops(options["attn_pdrop"])};
  Model model = classic(config, {"d_model", "n_layers", "n_heads"}, kDefaults, attention, {});
  model.context = config["max_seq_len"].integer({0, kMaxSequence}, 0);
  model.embedding_dropout = drops(config["emb_pdrop"]);
  model.residual_dropout = drops(config["resid_pdrop"]);

  const auto ignored = [&](bool asked, std::string_view what) {
    if (asked) model.left_out.push_back(fmt::format("{} (llm-foundry honours it; transformers does not)", what));
  };
  ignored(!config["no_bias"].flag(true), "the biases of no_bias = false");
  ignored(config["learned_pos_emb"].flag(true) && !options["alibi"].flag(true), "the table of learned_pos_emb");
  ignored(config["expansion_ratio"].number(0, 1024, 4) != 4, "an expansion_ratio other than 4");
  ignored(options["qk_ln"].flag(false), "the norms of qk_ln");
  ignored(options["attn_type"].text("multihead_attention") != "multihead_attention", "the grouping of attn_type");
  return model;
}

void gpt2_keys(const Field& config, const Model& /*model*/, Numerics& numerics) {
  numerics.norm_epsilon = config["layer_norm_epsilon"].number(0, 1, 1e-5);
  numerics.activation = config["activation_function"].text("gelu_new");
  numerics.attention_dropout = config["attn_pdrop"].number(0, 1, 0.1);
  numerics.residual_dropout = config["resid_pdrop"].number(0, 1, 0.1);
}

}  // namespace

std::vector<Family> gpt_rows() {
  return {
      {.type = "bloom", .shape = bloom, .fused_qkv = true},
      {.type = "gpt2", .shape = gpt2, .numerics = NumericsReader{.own_keys = gpt2_keys}, .fused_qkv = true},
      {.type = "gpt_neox", .shape = gpt_neox, .fused_qkv = true},
      {.type = "mpt", .shape = mpt, .fused_qkv = true},
  };
}

}  // namespace caravan::model::families
