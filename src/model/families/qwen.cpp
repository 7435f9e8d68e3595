#include "model/families/qwen.h"

#include <set>

#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {
namespace {

std::int64_t qwen_window(const Field& config) {
  return config["use_sliding_window"].flag(false) ? window(config, 4096) : 0;
}

std::int64_t max_window_layers(const Field& config) { return config["max_window_layers"].integer({0, kMaxLayers}, 28); }

Attention qwen2_attention(const Field& config, const Defaults& defaults, bool bias) {
  Attention attention = attention_heads(config, defaults);
  attention.qkv_bias = bias;
  attention.window = qwen_window(config);
  return attention;
}

Attention qwen3_attention(const Field& config, const Defaults& defaults) {
  Attention attention = qwen2_attention(config, defaults, config["attention_bias"].flag(false));
  attention.out_bias = attention.qkv_bias;
  attention.qk_norm = true;
  return attention;
}

Model dense(const Field& config, const Defaults& defaults, const Attention& attention) {
  Model model = skeleton(config, defaults);
  add_attention(model, config, attention, [&](int i) { return i >= max_window_layers(config); });
  add_to_every_layer(model, Mlp{width(config["intermediate_size"], 22016)});
  return model;
}

}  // namespace

Moe with_gated_shared_expert(Moe moe, const Field& config, std::int64_t default_width) {
  moe.shared_width = config["shared_expert_intermediate_size"].integer({0, kMaxWidth}, default_width);
  moe.shared_gate = true;
  return moe;
}

void add_feed_forward(Model& model, const Field& config, const Moe& moe, std::int64_t default_mlp_width) {
  const Mlp mlp{width(config["intermediate_size"], default_mlp_width)};
  const std::int64_t step = config["decoder_sparse_step"].integer({1, kMaxLayers}, 1);
  std::set<std::int64_t> mlp_only;
  for (const Field& index : config["mlp_only_layers"].items()) mlp_only.insert(index.integer({0, kMaxLayers}));
  for (int i = 0; i < model.layer_count(); ++i) {
    const bool sparse = moe.experts > 0 && (i + 1) % step == 0 && !mlp_only.contains(i);
    model.layers[i].push_back(sparse ? Block(moe) : Block(mlp));
  }
}

DeltaNet delta_net(const Field& config) {
  const Field value_heads = config["linear_num_value_heads"];
  const DeltaNet block{.key_heads = head_count(config["linear_num_key_heads"], 16),
                       .value_heads = head_count(value_heads, 32),
                       .key_dim = head_size(config["linear_key_head_dim"], 128),
                       .value_dim = head_size(config["linear_value_head_dim"], 128),
                       .kernel = head_size(config["linear_conv_kernel_dim"], 4)};
  if (block.value_heads % block.key_heads != 0) {
    value_heads.refuse(fmt::format("must be a multiple of the {} key heads", block.key_heads));
  }
  return block;
}

namespace {

/// Linear attention with full attention now and then. `finish` adds the feed-forward blocks.
Model hybrid(const Field& config, const Defaults& defaults, const std::function<void(Model&)>& finish) {
  Model model = skeleton(config, defaults);
  Attention attention = qwen3_attention(config, defaults);
  attention.window = 0;
  attention.output_gate = true;
  const DeltaNet delta = delta_net(config);
  const std::int64_t interval = config["full_attention_interval"].integer({1, kMaxLayers}, 4);
  const auto linear = layers_marked(config["layer_types"], model, "linear_attention", "full_attention",
                                    [&](int i) { return (i + 1) % interval != 0; });
  for (int i = 0; i < model.layer_count(); ++i) model.layers[i] = {linear[i] ? Block(delta) : Block(attention)};
  finish(model);
  model.mtp_layers.assign(mtp_layer_count(config), {attention, model.layers.back().back()});
  return model;
}

Model qwen2(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 151936, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 32};
  return dense(config, kDefaults, qwen2_attention(config, kDefaults, true));
}

Model qwen2_moe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 151936, .hidden = 2048, .layers = 24, .heads = 16, .kv_heads = 16};
  Model model = skeleton(config, kDefaults);
  add_attention(model, config, qwen2_attention(config, kDefaults, config["qkv_bias"].flag(true)),
                [&](int i) { return i % 2 == 0 && i < max_window_layers(config); });
  add_feed_forward(model, config, with_gated_shared_expert(experts_or_none(config, {60, 4, 1408}), config, 5632), 5632);
  return model;
}

Model qwen3(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 151936, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = 32, .head_dim = 128};
  return dense(config, kDefaults, qwen3_attention(config, kDefaults));
}

Model qwen3_moe(const Field& config) {
  constexpr Defaults kDefaults{.vocabulary = 151936, .hidden = 2048, .layers = 24, .heads = 32, .kv_heads = 4};
  Model model = skeleton(config, kDefaults);
  add_to_every_layer(model, qwen3_attention(config, kDefaults));
  add_feed_forward(model, config, experts_or_none(config, {128, 8, 768}), 6144);
  return model;
}

Model qwen3_next(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 151936, .hidden = 2048, .layers = 48, .heads = 16, .kv_heads = 2, .head_dim = 256};
  const Moe moe = with_gated_shared_expert(experts_or_none(config, {512, 10, 512}), config, 512);
  return hybrid(config, kDefaults, [&](Model& model) { add_feed_forward(model, config, moe, 5632); });
}

Model qwen3_5_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 248320, .hidden = 4096, .layers = 32, .heads = 16, .kv_heads = 4, .head_dim = 256};
  const Mlp mlp{width(config["intermediate_size"], 12288)};
  return hybrid(config, kDefaults, [&](Model& model) { add_to_every_layer(model, mlp); });
}

Model qwen3_5_moe_text(const Field& config) {
  constexpr Defaults kDefaults{
      .vocabulary = 248320, .hidden = 2048, .layers = 40, .heads = 16, .kv_heads = 2, .head_dim = 256};
  const Moe moe = with_gated_shared_expert(experts_only(config, "moe_intermediate_size", {256, 8, 512}), config, 512);
  return hybrid(config, kDefaults, [&](Model& model) { add_to_every_layer(model, moe); });
}

void qwen3_next_keys(const Field& config, const Model& /*model*/, Numerics& numerics) {
  numerics.router.normalize = config["norm_topk_prob"].flag(true);
  numerics.norm_offset = 1;
}

void qwen3_5_keys(const Field& /*config*/, const Model& /*model*/, Numerics& numerics) {
  numerics.router.normalize = true;
  numerics.norm_offset = 1;
}

}  // namespace

std::vector<Family> qwen_rows() {
  constexpr NumericsReader kDense{.context = 32768};
  constexpr NumericsReader kSparse{.context = 32768, .aux_loss_coef = 1e-3};
  constexpr NumericsReader kNext{
      .context = 32768, .rotary_share = 0.25, .aux_loss_coef = 1e-3, .own_keys = qwen3_next_keys};
  constexpr NumericsReader kHybrid{
      .context = 32768, .rotary_share = 0.25, .aux_loss_coef = 1e-3, .own_keys = qwen3_5_keys};
  constexpr TensorNames kNames{.shared_experts = "shared_expert", .mtp_apart = true};
  constexpr TensorNames kNextNames{.shared_experts = "shared_expert", .delta_rows_by_head = true, .mtp_apart = true};
  return {
      {.type = "qwen2", .shape = qwen2, .numerics = kDense, .tensors = TensorNames{}},
      {.type = "qwen2_moe", .shape = qwen2_moe, .numerics = kSparse, .tensors = kNames},
      {.type = "qwen3", .shape = qwen3, .numerics = kDense, .tensors = TensorNames{}},
      {.type = "qwen3_5", .shape = qwen3_5_text, .numerics = kHybrid, .tensors = kNames, .multimodal = true},
      {.type = "qwen3_5_moe", .shape = qwen3_5_moe_text, .numerics = kHybrid, .tensors = kNames, .multimodal = true},
      {.type = "qwen3_5_moe_text", .shape = qwen3_5_moe_text, .numerics = kHybrid, .tensors = kNames},
      {.type = "qwen3_5_text", .shape = qwen3_5_text, .numerics = kHybrid, .tensors = kNames},
      {.type = "qwen3_moe", .shape = qwen3_moe, .numerics = kSparse, .tensors = TensorNames{}},
      {.type = "qwen3_next", .shape = qwen3_next, .numerics = kNext, .tensors = kNextNames},
  };
}

}  // namespace caravan::model::families
