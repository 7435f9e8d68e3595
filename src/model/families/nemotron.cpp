#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {
namespace {

constexpr Defaults kDefaults{
    .vocabulary = 131072, .hidden = 4096, .layers = 4, .heads = 32, .kv_heads = 8, .head_dim = 128};

/// A letter for each block: from a list of names, or else from the pattern that NVIDIA's configs hold.
std::string block_letters(const Field& list, const Field& pattern, std::string_view fallback) {
  std::string letters;
  for (const Field& item : list.items()) {
    const std::string name = one_of(item, {"linear_attention", "mamba", "full_attention", "attention", "moe", "mlp"});
    if (name == "linear_attention" || name == "mamba") {
      letters += 'M';
    } else if (name.ends_with("attention")) {
      letters += '*';
    } else {
      letters += name == "moe" ? 'E' : '-';
    }
  }
  if (!list.present()) letters = pattern.text(fallback);
  if (letters.empty() || std::ssize(letters) > kMaxLayers) {
    (list.present() ? list : pattern).refuse(fmt::format("must name from 1 to {} layers", kMaxLayers));
  }
  if (letters.find_first_not_of("M*E-") != std::string::npos) {
    pattern.refuse("may hold only M (Mamba), * (attention), E (experts) and - (MLP)");
  }
  return letters;
}

Mamba mamba(const Field& config) {
  return {.heads = head_count(config["mamba_num_heads"], 128),
          .head_dim = head_size(config["mamba_head_dim"], 64),
          .groups = head_count(config.any_of({"mamba_n_groups", "n_groups"}), 8),
          .state = head_size(config["ssm_state_size"], 128),
          .kernel = head_size(config.any_of({"mamba_d_conv", "conv_kernel"}), 4),
          .chunk = head_size(config.any_of({"mamba_chunk_size", "chunk_size"}), 128),
          .bias = config["use_bias"].flag(false),
          .kernel_bias = config.any_of({"mamba_conv_bias", "use_conv_bias"}).flag(true)};
}

Block read_block(const Field& config, char letter) {
  if (letter == 'M') return mamba(config);
  if (letter == '*') {
    Attention attention = attention_heads(config, kDefaults);
    attention.rotary = false;
    return attention;
  }
  const bool bias = config["mlp_bias"].flag(false);
  if (letter == '-') return Mlp{.width = width(config["intermediate_size"], 21504), .bias = bias, .gated = false};
  Moe moe = experts_only(config, "moe_intermediate_size", {8, 2, 7688});
  moe.gated = false;
  moe.shared_width = width(config["moe_shared_expert_intermediate_size"], 7688);
  moe.shared_bias = bias;
  moe.latent = width(config["moe_latent_size"], 0);
  return moe;
}

Model nemotron_h(const Field& config) {
  Model model = skeleton(config, kDefaults);
  if (model.tied_embeddings) model.left_out.emplace_back("tie_word_embeddings (transformers never ties this family)");
  model.tied_embeddings = false;
  model.layers.clear();
  const Field list = config.any_of({"layers_block_type", "layer_types"});
  for (const char letter : block_letters(list, config["hybrid_override_pattern"], "ME*-")) {
    model.layers.push_back({read_block(config, letter)});
  }
  model.mtp_layers.resize(mtp_layer_count(config));
  for (Layer& mtp_layer : model.mtp_layers) {
    for (const char letter :
         block_letters(config["mtp_layers_block_type"], config["mtp_hybrid_override_pattern"], "*E")) {
      mtp_layer.push_back(read_block(config, letter));
    }
  }
  return model;
}

}  // namespace

std::vector<Family> nemotron_rows() { return {{.type = "nemotron_h", .shape = nemotron_h, .balanced_by_bias = true}}; }

}  // namespace caravan::model::families
