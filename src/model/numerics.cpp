#include "model/numerics.h"

#include <cmath>
#include <utility>

#include "model/family.h"

namespace caravan::model {
namespace {

constexpr double kHuge = 1e18;
constexpr Range kContexts{2, std::int64_t{1} << 40};

std::optional<double> number_if_present(const Field& field, double max) {
  return field.present() ? std::optional(field.number(0, max)) : std::nullopt;
}

void read_yarn(const Field& keys, Rope& rope) {
  // transformers takes 0 for a key that is left out.
  const auto read = [&](std::string_view key, double fallback) {
    const double value = keys[key].number(0, kHuge, 0);
    return value > 0 ? value : fallback;
  };
  rope.beta_fast = read("beta_fast", rope.beta_fast);
  rope.beta_slow = read("beta_slow", rope.beta_slow);
  rope.truncate = keys["truncate"].flag(rope.truncate);
  // Unless it has both scales, it gives cosine and sine the gain of 1, as this value does.
  const double neutral = 1 + rope.mscale_all_dim * (1 + 0.1 * std::log(rope.factor));
  rope.mscale = rope.mscale_all_dim > 0 ? read("mscale", neutral) : 1;
}

std::vector<double> pair_factors(const Field& list, const Rope& rope) {
  std::vector<double> factors;
  for (const Field& item : list.items()) factors.push_back(item.number(1e-6, kHuge));
  if (std::ssize(factors) != rope.width / 2) list.refuse("must have one entry for each pair of a head's values");
  return factors;
}

/// From `rope_parameters` as transformers 5 writes it, or `rope_theta` and `rope_scaling` as 4 does.
void read_rope(const Field& config, const Model& model, const NumericsReader& defaults, Numerics& numerics) {
  const auto* const latent = model.find<LatentAttention>();
  const auto* const attention = model.find<Attention>();
  if (latent == nullptr && (attention == nullptr || !attention->rotary)) return;
  const Field keys = config[config["rope_scaling"].keys().empty() ? "rope_parameters" : "rope_scaling"];
  const auto here_or_above = [&](std::string_view key) { return keys[key].present() ? keys[key] : config[key]; };

  Rope& rope = numerics.rope;
  rope.theta = here_or_above("rope_theta").number(1.001, kHuge, defaults.rope_theta);
  const Field partial = here_or_above("partial_rotary_factor");
  const double share = partial.number(0, 1, defaults.rotary_share.value_or(1));
  rope.share = defaults.rotary_share ? share : 1;
  numerics.unsupported_if(share != rope.share, partial, "this family turns whole heads");
  const std::int64_t head = latent != nullptr ? latent->rotary_dim : attention->head_dim;
  rope.width = static_cast<std::int64_t>(static_cast<double>(head) * rope.share);
  numerics.unsupported_if(rope.width % 2 != 0, config[latent != nullptr ? "qk_rope_head_dim" : "head_dim"],
                          fmt::format("rotary positions need an even size, not {}", rope.width));
  numerics.unsupported_if(rope.width < head && head % 2 != 0, config["head_dim"], "a head needs an even size");

  rope.scaling = keys.any_of({"rope_type", "type"}).choice<RopeScaling>(RopeScaling::None);
  if (rope.scaling == RopeScaling::None) return;
  rope.context = config["max_position_embeddings"].integer(kContexts, defaults.context);
  rope.original_context = here_or_above("original_max_position_embeddings").integer(kContexts, rope.context);
  std::optional<double> implied_factor;
  if (rope.scaling == RopeScaling::Yarn || rope.scaling == RopeScaling::LongRope) {
    implied_factor = static_cast<double>(rope.context) / static_cast<double>(rope.original_context);
    rope.attention_factor = number_if_present(keys["attention_factor"], kHuge);
  }
  rope.factor = keys["factor"].number(1e-6, kHuge, implied_factor);
  rope.mscale_all_dim = keys["mscale_all_dim"].number(0, kHuge, 0);
  if (rope.scaling == RopeScaling::Yarn) {
    read_yarn(keys, rope);
  } else if (rope.scaling == RopeScaling::Llama3) {
    rope.low_frequency = keys["low_freq_factor"].number(0, kHuge);
    rope.high_frequency = keys["high_freq_factor"].number(rope.low_frequency + 1e-9, kHuge);
  } else if (rope.scaling == RopeScaling::LongRope) {
    rope.short_factors = pair_factors(keys["short_factor"], rope);
    rope.long_factors = pair_factors(keys["long_factor"], rope);
  }
}

}  // namespace

void Numerics::unsupported_if(bool asked, const Field& key, std::string rule) {
  if (asked) unsupported.push_back({key, std::move(rule)});
}

std::optional<Numerics> read_numerics(const Config& config, const Model& model) {
  const std::optional<NumericsReader>& reader = family_of(model).numerics;
  if (!reader) return std::nullopt;
  const Field& fields = config.fields;
  const std::string activation = fields["hidden_act"].text("silu");
  const std::optional<double> coef = number_if_present(fields["router_aux_loss_coef"], 1e3);
  Numerics numerics{.norm_epsilon = fields["rms_norm_eps"].number(0, 1, reader->norm_epsilon),
                    .activation = activation == "swish" ? "silu" : activation,
                    .attention_dropout = fields["attention_dropout"].number(0, 0.99, 0),
                    .router = {.normalize = fields["norm_topk_prob"].flag(false),
                               .aux_loss_coef = coef ? coef : reader->aux_loss_coef,
                               .aux_loss_alpha = number_if_present(fields["aux_loss_alpha"], 1e3)}};
  numerics.unsupported_if(!fields["is_causal"].flag(true), fields["is_causal"]);
  numerics.unsupported_if(!fields["per_layer_config"].keys().empty(), fields["per_layer_config"]);
  read_rope(fields, model, *reader, numerics);
  if (reader->own_keys != nullptr) reader->own_keys(fields, model, numerics);
  return numerics;
}

Balancing default_balancing(const Router& router, Start start, std::optional<double> bias_rate) {
  // DeepSeek-V3 was pretrained with both of these (arXiv 2412.19437, section 4.2).
  constexpr double kBiasRate = 1e-3;
  constexpr double kLossBesideBias = 1e-4;
  constexpr double kLossAlone = 1e-3;  // transformers' for Mixtral and Qwen3-MoE

  const double coef = router.aux_loss_coef.value_or(0);
  if (start == Start::Pretrained) return {coef, bias_rate.value_or(0)};
  const double rate = bias_rate.value_or(router.biased ? kBiasRate : 0);
  if (const double given = coef > 0 ? coef : router.aux_loss_alpha.value_or(0); given > 0) return {given, rate};
  // A router that starts at random sends ever more tokens to ever fewer experts, unless something opposes that.
  if (rate == 0) return {kLossAlone, rate};
  return {router.aux_loss_coef || router.aux_loss_alpha ? 0 : kLossBesideBias, rate};
}

}  // namespace caravan::model
