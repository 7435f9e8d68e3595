#include "launch/architecture.h"

#include <algorithm>

#include "base/overloaded.h"

namespace caravan::launch {
namespace {

/// transformers' defaults for a family whose whole arithmetic is known here.
struct Family {
  std::string_view type;
  double norm_epsilon;
  double theta;
  Router router;
};

constexpr Family kFamilies[] = {
    {"custom", 1e-5, 1e4, {false, true, 1, 1e-3}},
    {"deepseek_v2", 1e-6, 1e4, {false, false, 1, 1e-3}},
    {"deepseek_v3", 1e-6, 1e4, {true, true, 2.5, 1e-4}},
    {"glm4_moe", 1e-5, 1e4, {true, true, 1, 1e-4}},
    {"gpt2", 1e-5, 1e4, {}},
    {"gpt_oss", 1e-5, 1.5e5, {false, true, 1, 1e-3}},
    {"kimi_k2", 1e-6, 1e4, {true, true, 2.5, 1e-4}},
    {"llama", 1e-6, 1e4, {}},
    {"mistral", 1e-6, 1e4, {}},
    {"mixtral", 1e-5, 1e6, {false, true, 1, 1e-3}},
    {"phi3", 1e-5, 1e4, {}},
    {"qwen2", 1e-6, 1e4, {}},
    {"qwen2_moe", 1e-6, 1e4, {false, false, 1, 1e-3}},
    {"qwen3", 1e-6, 1e4, {}},
    {"qwen3_moe", 1e-6, 1e4, {false, false, 1, 1e-3}},
};

template <typename Block>
void keep(const Subject& subject, std::optional<Block>& kept, const Block& block) {
  subject.refuse_model_if(kept && *kept != block, "layers of different sizes");
  kept = block;
}

void add_layer(const Subject& subject, const model::Layer& layer, Architecture& found, std::int64_t& window) {
  found.sparse.push_back(0);
  found.windowed.push_back(0);
  const Overloaded add{
      [&](model::Attention block) {
        subject.refuse_model_if(block.chunk > 0, "chunked attention");
        subject.refuse_model_if(block.output_gate, "gated attention");
        subject.refuse_model_if(block.keys != model::KeySource::TwoProjections, "shared keys and values");
        subject.refuse_model_if(block.qk_norm && block.qk_weights != model::NormWeights::OneHead,
                                "a norm on queries and keys that spans all heads");
        subject.refuse_model_if(block.window > 0 && window > 0 && block.window != window, "windows of several sizes");
        found.windowed.back() = block.window > 0 ? 1 : 0;
        window = std::max(window, block.window);
        block.window = 0;
        keep(subject, found.attention, block);
      },
      [&](const model::LatentAttention& block) {
        subject.refuse_model_if(block.indexer.top_k > 0, "sparse attention with an indexer");
        subject.refuse_model_if(block.bias, "biases in latent attention");
        keep(subject, found.latent, block);
      },
      [&](const model::Mlp& block) { keep(subject, found.mlp, block); },
      [&](const model::Moe& block) {
        subject.refuse_model_if(block.latent > 0 || block.branch_norms,
                                "experts with projections or norms of their own");
        found.sparse.back() = 1;
        keep(subject, found.moe, block);
      },
      [&](const model::CompressedAttention&) { subject.refuse_model_if(true, "compressed attention"); },
      [&](const model::DeltaNet&) { subject.refuse_model_if(true, "linear attention (gated delta rule)"); },
      [&](const model::Mamba&) { subject.refuse_model_if(true, "Mamba layers"); },
      [&](const model::LayerInput&) { subject.refuse_model_if(true, "per-layer embeddings"); }};
  for (const model::Block& block : layer) std::visit(add, block);
}

Rope read_rope(const Subject& subject, const Family& family) {
  const Field& config = subject.config.fields;
  const Field table = config.any_of({"rope_parameters", "rope_scaling"});
  const auto either = [&](std::string_view key) { return table[key].present() ? table[key] : config[key]; };
  Rope rope{.theta = either("rope_theta").number(1, 1e15, family.theta),
            .share = either("partial_rotary_factor").number(0, 1, family.type == "glm4_moe" ? 0.5 : 1)};
  if (!table.present() && family.type == "gpt_oss") {
    return {
        .theta = rope.theta, .scaling = RopeScaling::Yarn, .factor = 32, .original_context = 4096, .truncate = false};
  }
  const std::string type = table.any_of({"rope_type", "type"}).text("default");
  subject.refuse_model_if(std::ranges::count(names(RopeScaling{}), type) == 0, "RoPE scaling " + quote(type));
  rope.scaling = parse_name<RopeScaling>(type, table.where());
  if (rope.scaling == RopeScaling::None) return rope;
  subject.refuse_model_if(table["attention_factor"].present(), "RoPE's attention_factor");
  rope.factor = table["factor"].number(1, 1e9);
  rope.original_context =
      either("original_max_position_embeddings").integer({1, model::kMaxSequence}, subject.model.context);
  rope.low_frequency = table["low_freq_factor"].number(0, 1e9, rope.low_frequency);
  rope.high_frequency = table["high_freq_factor"].number(0, 1e9, rope.high_frequency);
  rope.beta_fast = table["beta_fast"].number(0, 1e9, rope.beta_fast);
  rope.beta_slow = table["beta_slow"].number(0, 1e9, rope.beta_slow);
  rope.mscale = table["mscale"].number(0, 1e9, rope.mscale);
  rope.mscale_all_dim = table["mscale_all_dim"].number(0, 1e9, rope.mscale_all_dim);
  rope.truncate = table["truncate"].flag(rope.truncate);
  return rope;
}

}  // namespace

Architecture read_architecture(const Subject& subject) {
  const model::Model& model = subject.model;
  Architecture found;
  std::int64_t window = 0;
  for (const model::Layer& layer : model.layers) add_layer(subject, layer, found, window);
  if (found.attention) found.attention->window = window;
  subject.refuse_model_if(model.norm_after, "norms after each block");
  const auto* const family = std::ranges::find(kFamilies, model.family, &Family::type);
  subject.refuse_model_if(family == std::end(kFamilies), "the family " + model.family);

  const Field& config = subject.config.fields;
  const std::string activation = config["hidden_act"].text("silu");
  subject.refuse_model_if(activation != "silu" && activation != "swish", "the activation " + quote(activation));
  const std::string gelu = config["activation_function"].text("gelu");
  subject.refuse_model_if(!gelu.starts_with("gelu"), "the activation " + quote(gelu));
  found.norm_epsilon = config.any_of({"rms_norm_eps", "layer_norm_epsilon"}).number(0, 1, family->norm_epsilon);
  found.rope = read_rope(subject, *family);
  const Router& usual = family->router;
  found.router = {usual.sigmoid, config["norm_topk_prob"].flag(usual.normalized),
                  config["routed_scaling_factor"].number(0, 1e3, usual.scale),
                  config.any_of({"router_aux_loss_coef", "aux_loss_alpha"}).number(0, 1e3, usual.aux_loss)};
  // DeepSeek-V2 lists groups even where its router ignores them.
  if (found.moe && model.family == "deepseek_v2" && config["topk_method"].text("greedy") == "greedy") {
    found.moe->groups = {};
  }
  return found;
}

}  // namespace caravan::launch
