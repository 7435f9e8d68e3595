#include "runtime/nn/settings.h"

#include <algorithm>

namespace caravan::nn {
namespace {

/// A flag for which null, as in Python, is false.
bool truthy(const Field& field, bool left_out) { return !field.is_null() && field.flag(left_out); }

void refuse_if(bool asked, const Field& field) {
  if (asked) field.refuse("the trainer does not implement it");
}

void refuse_unless(const Field& field, std::string_view implemented) {
  if (field.text(implemented) != implemented) field.refuse(fmt::format("the trainer implements only {}", implemented));
}

void mixtral(const Field& config, const model::Model& /*model*/, Settings& settings) {
  refuse_if(config["router_jitter_noise"].number(0, 1, 0) != 0, config["router_jitter_noise"]);
  settings.gating.normalize = true;
  settings.moe_names = {"block_sparse_moe", {"w1", "w3", "w2"}};
}

void olmoe(const Field& config, const model::Model& model, Settings& settings) {
  // transformers honours it with some attention kernels and not with others.
  refuse_if(config["sliding_window"].present(), config["sliding_window"]);
  if (const model::Attention& block = *model.find<model::Attention>(); block.heads * block.head_dim != model.hidden) {
    config.any_of({"head_dim", "hidden_size"}).refuse("this family's heads must add up to the hidden size");
  }
  if (const Field clip = config["clip_qkv"]; clip.present()) settings.clip_qkv = clip.number(0, 1e30);
}

model::ExpertGroups expert_groups(const Field& config, const model::Moe& moe) {
  const Field count = config["n_group"];
  const Field chosen = config["topk_group"];
  const model::ExpertGroups groups{count.integer({1, model::kMaxExperts}, 8),
                                   chosen.integer({1, model::kMaxExperts}, 4)};
  const std::int64_t size = moe.experts / groups.count;
  if (moe.experts % groups.count != 0 || size < 2) {
    count.refuse(fmt::format("must divide the {} into groups of two or more", counted(moe.experts, "expert")));
  }
  if (groups.chosen > groups.count) chosen.refuse("the experts form " + counted(groups.count, "group"));
  if (groups.chosen * size < moe.top_k) {
    chosen.refuse(fmt::format("so many groups of {} do not hold a token's {} experts", size, moe.top_k));
  }
  return groups;
}

void deepseek_v3(const Field& config, const model::Model& model, Settings& settings) {
  refuse_unless(config["scoring_func"], "sigmoid");
  refuse_unless(config["topk_method"], "noaux_tc");
  const Field every = config["moe_layer_freq"];
  refuse_if(every.is_list() || every.integer({0, model::kMaxLayers}, 1) != 1, every);
  refuse_if(config["mlp_layer_types"].present(), config["mlp_layer_types"]);
  const std::int64_t heads = model.find<model::LatentAttention>()->heads;
  if (const Field kv_heads = config["num_key_value_heads"]; kv_heads.integer({1, model::kMaxHeads}, heads) != heads) {
    kv_heads.refuse(fmt::format("latent attention has keys and values for each of its {}", counted(heads, "head")));
  }
  settings.rotary.interleaved = truthy(config["rope_interleave"], true);
  const model::Moe* const moe = model.find<model::Moe>();
  if (moe == nullptr) return;
  settings.gating = {.sigmoid = true,
                     .normalize = truthy(config["norm_topk_prob"], true),
                     .scale = config["routed_scaling_factor"].number(0, 1e6, 2.5),
                     .groups = expert_groups(config, *moe),
                     .biased = true};
  settings.router_bias = true;
}

/// transformers' defaults for the keys that all families share, and a reader for the keys that are a family's own.
struct Family {
  std::string_view type;
  double norm_epsilon = 1e-6;
  RotaryDefaults rotary;
  double aux_loss = 0;
  std::optional<std::int64_t> pad_token;
  void (*read_own)(const Field& config, const model::Model& model, Settings& settings) = nullptr;
};

constexpr Family kFamilies[] = {
    {.type = "deepseek_v3", .rotary = {1e4, 4096}, .read_own = deepseek_v3},
    {.type = "llama", .rotary = {1e4, 2048}},
    {.type = "mistral", .rotary = {1e4, 131072}},
    {.type = "mixtral", .norm_epsilon = 1e-5, .rotary = {1e6, 131072}, .aux_loss = 1e-3, .read_own = mixtral},
    {.type = "olmoe", .norm_epsilon = 1e-5, .rotary = {1e4, 4096}, .aux_loss = 1e-2, .pad_token = 1, .read_own = olmoe},
    {.type = "qwen2", .rotary = {1e4, 32768}},
    {.type = "qwen3", .rotary = {1e4, 32768}},
    {.type = "qwen3_moe", .rotary = {1e4, 32768}, .aux_loss = 1e-3},
};

const Family& find_family(const Field& config, const model::Model& model) {
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (family.type == model.family) return family;
    known.emplace_back(family.type);
  }
  config["model_type"].refuse("the trainer implements only " + join(known));
}

/// How many of a head's values turn.
std::int64_t rotary_width(const Field& config, const model::Model& model) {
  const auto* const latent = model.find<model::LatentAttention>();
  const std::int64_t width = latent != nullptr ? latent->rotary_dim : model.find<model::Attention>()->head_dim;
  if (width % 2 == 0) return width;
  config[latent != nullptr ? "qk_rope_head_dim" : "head_dim"].refuse(
      fmt::format("rotary positions need an even size, not {}", width));
}

}  // namespace

bool Lora::adapts(std::string_view module) const {
  const std::string_view name = module.substr(module.rfind('.') + 1);
  return targets.empty() ? name != "gate" : std::ranges::count(targets, name) > 0;
}

Settings read_settings(const model::Config& config, const model::Model& model, int seq) {
  const Field& fields = config.fields;
  const Family& family = find_family(fields, model);
  refuse_if(!fields["is_causal"].flag(true), fields["is_causal"]);
  refuse_if(!fields["per_layer_config"].keys().empty(), fields["per_layer_config"]);

  const Field activation = fields["hidden_act"];
  Settings settings{.norm_epsilon = static_cast<float>(fields["rms_norm_eps"].number(0, 1, family.norm_epsilon)),
                    .activation = activation.text("swish") == "swish" ? kernels::Activation::Silu
                                                                      : activation.choice<kernels::Activation>(),
                    .rotary = read_rotary(fields, rotary_width(fields, model), seq, family.rotary),
                    .attention_dropout = fields["attention_dropout"].number(0, 0.99, 0),
                    .gating = {.normalize = fields["norm_topk_prob"].flag(false)},
                    .aux_loss = fields["router_aux_loss_coef"].number(0, 1e3, family.aux_loss),
                    .init_std = fields["initializer_range"].number(0, 10, 0.02)};
  if (const Field pad = fields["pad_token_id"]; pad.present() || (family.pad_token && !pad.is_null())) {
    const std::int64_t token = pad.integer({-model.vocabulary, model.vocabulary - 1}, family.pad_token);
    settings.pad_token = (token + model.vocabulary) % model.vocabulary;
  }
  if (family.read_own != nullptr) family.read_own(fields, model, settings);
  return settings;
}

}  // namespace caravan::nn
