#include "runtime/nn/model_args.h"

#include <algorithm>

#include "base/overloaded.h"
#include "framework/software.h"

namespace caravan::nn {
namespace {

/// What the layers of this folder cannot build, in words; empty if they can build it all.
std::string_view missing_feature(const model::Block& block) {
  const Overloaded missing{
      [](const model::Attention& one) -> std::string_view {
        if (!one.rotary) return "attention without RoPE";
        if (one.chunk > 0) return "chunked attention";
        if (one.separate_gate || one.indexer.top_k > 0 || one.value_dim > 0) return "this kind of attention";
        if (one.qk_norm && one.qk_weights == model::NormWeights::None) return "a QK norm without weights";
        if (one.output_gate && one.qk_weights == model::NormWeights::AllHeads) return "a gate with a norm across heads";
        return one.keys != model::KeySource::TwoProjections ? "shared keys and values" : "";
      },
      [](const model::LatentAttention& one) -> std::string_view {
        return one.indexer.top_k > 0 || one.output_gate || !one.rotary ? "this kind of latent attention" : "";
      },
      [](const model::DeltaNet& one) -> std::string_view {
        return one.decay_rank > 0 || one.gate_rank > 0 ? "a decay for each channel" : "";
      },
      [](const model::Mlp& one) -> std::string_view { return one.gated ? "" : "an MLP without a gate"; },
      [](const model::Moe& one) -> std::string_view {
        if (!one.gated) return "experts without a gate";
        return one.latent > 0 || one.branch_norms ? "experts with projections or norms of their own" : "";
      },
      [](const auto&) -> std::string_view { return "blocks other than attention, MLPs and experts"; }};
  return std::visit(missing, block);
}

void require_implemented(const model::Model& model, const model::Numerics& numerics) {
  const auto refuse_if = [&](bool asked, std::string_view feature) {
    if (asked) throw InputError("the trainer does not implement {}, as in {}", feature, quote(model.name));
  };
  for (const auto& [key, rule] : numerics.unsupported) key.refuse(rule);
  refuse_if(model.norm_bias || model.norm_after || !model.norm_before || model.embedding_norm,
            "norms other than an RMSNorm before each block");
  refuse_if(model.positions > 0, "learned positions");
  refuse_if(model.embedding_dropout || model.residual_dropout, "dropout outside attention");
  refuse_if(model.streams > 0, "hyper-connections");
  for (const model::Layer& layer : model.layers) {
    for (const model::Block& block : layer) refuse_if(!missing_feature(block).empty(), missing_feature(block));
  }
}

}  // namespace

bool Lora::adapts(std::string_view module) const {
  const std::string_view name = module.substr(module.rfind('.') + 1);
  return targets.empty() || std::ranges::count(targets, framework::kAllTargets) + std::ranges::count(targets, name) > 0;
}

bool Lora::adapts_experts() const { return std::ranges::count(targets, framework::kExpertsTarget) > 0; }

ModelArgs read_model_args(const model::Config& config, const model::Model& model, int seq) {
  const Field& fields = config.fields;
  const model::Family& family = model::family_of(model);
  if (!family.is_trainable()) {
    fields["model_type"].refuse("the trainer implements only " + join(model::trainable_types()));
  }
  const model::Numerics numerics = model::read_numerics(config, model).value();
  require_implemented(model, numerics);

  ModelArgs model_args{.norm_epsilon = static_cast<float>(numerics.norm_epsilon),
                       .activation = parse_name<kernels::Activation>(numerics.activation, fields["hidden_act"].where()),
                       .rotary = rotary_of(numerics.rope, seq),
                       .attention_dropout = numerics.attention_dropout,
                       .clip_qkv = numerics.clip_qkv,
                       .gating = numerics.router,
                       .aux_loss = model::default_balancing(numerics.router, model::Start::Pretrained).aux_loss,
                       .router_bias = numerics.router.biased,
                       .tensors = family.tensors.value(),
                       .init_std = fields["initializer_range"].number(0, 10, 0.02),
                       .norm_offset = static_cast<float>(numerics.norm_offset),
                       .multipliers = numerics.multipliers};
  if (const auto limit = numerics.swiglu_limit)
    model_args.clamp = {static_cast<float>(*limit), static_cast<float>(numerics.swiglu_alpha)};
  const std::optional<std::int64_t> default_pad = family.numerics.value().pad_token;
  if (const Field pad = fields["pad_token_id"]; pad.present() || (default_pad && !pad.is_null())) {
    const std::int64_t token = pad.integer({-model.vocabulary, model.vocabulary - 1}, default_pad);
    model_args.pad_token = (token + model.vocabulary) % model.vocabulary;
  }
  return model_args;
}

}  // namespace caravan::nn
