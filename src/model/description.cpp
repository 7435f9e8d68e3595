#include "model/description.h"

#include <algorithm>

#include "base/format_version.h"
#include "model/families/common.h"

// Each table's keys are checked before any is read, so that a misspelt key is reported as such and not as missing.
namespace caravan::model {
namespace {

using families::head_count;
using families::head_size;

void refuse_any(const Field& table, std::initializer_list<std::string_view> keys, std::string_view rule) {
  if (const Field found = table.any_of(keys); found.present()) found.refuse(rule);
}

/// A list with a 1 or a 0 for each layer. Without the list, `rule` decides.
std::vector<bool> marked_layers(const Field& list, const Model& model, const std::function<bool(int)>& rule) {
  const std::vector<Field> items = list.items();
  if (list.present() && items.size() != model.layers.size())
    list.refuse(fmt::format("must have a 1 or a 0 for each of {}", counted(model.layer_count(), "layer")));
  std::vector<bool> marks(model.layers.size());
  for (int i = 0; i < model.layer_count(); ++i) marks[i] = list.present() ? items[i].integer({0, 1}) == 1 : rule(i);
  return marks;
}

double attention_dropout(const Field& file) {
  return file["attention"]["dropout"].number(0, 1, file["dropout"].number(0, 1, 0));
}

Indexer read_indexer(const Field& table, std::int64_t q_rank) {
  if (!table.present()) return {};
  table.refuse_keys_but({"heads", "head_dim", "top_k"});
  if (q_rank == 0) throw InputError("{} needs latent attention with a q_rank", table.where());
  return {table["heads"].integer({1, kMaxHeads}), head_size(table["head_dim"], 128),
          table["top_k"].integer({1, kMaxSequence})};
}

LatentAttention latent_attention(const Field& file) {
  const Field table = file["attention"];
  refuse_any(table,
             {"kv_heads", "window", "full_every", "windowed_layers", "qk_norm", "qkv_bias", "sinks", "output_gate",
              "rotary", "rotary_layers"},
             "does not apply to latent attention (kv_rank)");
  const std::int64_t head_dim = head_size(table["head_dim"], 128);
  const std::int64_t q_rank = table["q_rank"].integer({0, kMaxWidth}, 0);
  return {.heads = table["heads"].integer({1, kMaxHeads}),
          .q_rank = q_rank,
          .kv_rank = table["kv_rank"].integer({1, kMaxWidth}),
          .plain_dim = head_dim,
          .rotary_dim = head_size(table["rotary_dim"], 64),
          .value_dim = head_size(table["value_dim"], head_dim),
          .bias = table["bias"].flag(false),
          .dropout = attention_dropout(file) > 0,
          .indexer = read_indexer(file["indexer"], q_rank)};
}

Attention grouped_attention(const Field& file, const Model& model) {
  const Field table = file["attention"];
  refuse_any(table, {"q_rank", "rotary_dim", "value_dim"}, "applies only to latent attention, which needs kv_rank");
  read_indexer(file["indexer"], 0);
  const std::int64_t heads = table["heads"].integer({1, kMaxHeads});
  const bool bias = table["bias"].flag(false);
  const Attention attention{.heads = heads,
                            .kv_heads = head_count(table["kv_heads"], heads),
                            .head_dim = head_size(table["head_dim"], model.hidden / heads),
                            .window = table["window"].integer({0, kMaxSequence}, 0),
                            .qkv_bias = table["qkv_bias"].flag(bias),
                            .out_bias = bias,
                            .qk_norm = table["qk_norm"].flag(false),
                            .rotary = table["rotary"].flag(model.positions == 0),
                            .dropout = attention_dropout(file) > 0,
                            .sinks = table["sinks"].flag(false),
                            .output_gate = table["output_gate"].flag(false)};
  if (heads % attention.kv_heads != 0) table["kv_heads"].refuse(fmt::format("must divide the {} heads", heads));
  if (model.hidden % heads != 0 && !table["head_dim"].present()) {
    table["heads"].refuse(fmt::format("must divide the hidden size, {}, unless head_dim is given", model.hidden));
  }
  if (attention.window == 0) refuse_any(table, {"full_every", "windowed_layers"}, "applies only with a window");
  return attention;
}

void add_attention(Model& model, const Field& file) {
  const Field table = file["attention"];
  table.refuse_keys_but({"heads", "kv_heads", "head_dim", "window", "full_every", "windowed_layers", "qk_norm", "bias",
                         "qkv_bias", "sinks", "output_gate", "rotary", "rotary_layers", "dropout", "q_rank", "kv_rank",
                         "rotary_dim", "value_dim"});
  if (table["kv_rank"].present()) {
    families::add_to_every_layer(model, latent_attention(file));
    return;
  }
  const Attention common = grouped_attention(file, model);
  if (table["windowed_layers"].present()) refuse_any(table, {"full_every"}, "windowed_layers is given too");
  const std::int64_t every = table["full_every"].integer({1, kMaxLayers}, kMaxLayers + 1);
  const auto windowed = marked_layers(table["windowed_layers"], model, [&](int i) { return (i + 1) % every != 0; });
  const auto rotary = marked_layers(table["rotary_layers"], model, [&](int) { return common.rotary; });
  for (int i = 0; i < model.layer_count(); ++i) {
    Attention attention = common;
    if (!windowed[i]) attention.window = 0;
    attention.rotary = rotary[i];
    model.layers[i] = {attention};
  }
}

/// It takes the place of attention in its layers.
void add_delta_net(Model& model, const Field& table) {
  if (!table.present()) return;
  table.refuse_keys_but({"layers", "key_heads", "value_heads", "key_dim", "value_dim", "kernel"});
  const DeltaNet block{.key_heads = table["key_heads"].integer({1, kMaxHeads}),
                       .value_heads = table["value_heads"].integer({1, kMaxHeads}),
                       .key_dim = head_size(table["key_dim"], 128),
                       .value_dim = head_size(table["value_dim"], 128),
                       .kernel = head_size(table["kernel"], 4)};
  if (block.value_heads % block.key_heads != 0)
    table["value_heads"].refuse(fmt::format("must be a multiple of the {} key heads", block.key_heads));
  const auto linear = marked_layers(table["layers"], model, [](int) { return true; });
  for (int i = 0; i < model.layer_count(); ++i) {
    if (linear[i]) model.layers[i] = {block};
  }
}

Mlp read_mlp(const Field& table) {
  table.refuse_keys_but({"width", "gated", "bias"});
  return {table["width"].integer({1, kMaxWidth}), table["bias"].flag(false), table["gated"].flag(true)};
}

Moe read_moe(const Field& table) {
  table.refuse_keys_but({"experts", "top_k", "width", "gated", "bias", "shared_width", "shared_gate", "dense_layers",
                         "every", "sparse_layers", "groups", "chosen_groups", "balanced_by_bias", "sigmoid",
                         "normalize", "scale", "aux_loss"});
  Moe moe = families::routed_experts(table["experts"], table["top_k"], table["width"], {});
  moe.shared_width = table["shared_width"].integer({0, kMaxWidth}, 0);
  moe.gated = table["gated"].flag(true);
  moe.bias = table["bias"].flag(false);
  moe.shared_bias = moe.bias && moe.shared_width > 0;
  moe.shared_gate = table["shared_gate"].flag(false) && moe.shared_width > 0;
  moe.groups.count = table["groups"].integer({1, moe.experts}, 1);
  moe.groups.chosen = table["chosen_groups"].integer({1, moe.groups.count}, moe.groups.count);
  return moe;
}

void add_feed_forward(Model& model, const Field& mlp_table, const Field& moe_table) {
  if (!moe_table.present()) {
    families::add_to_every_layer(model, read_mlp(mlp_table));
    return;
  }
  const Moe moe = read_moe(moe_table);
  model.balanced_by_bias = moe_table["balanced_by_bias"].flag(false);
  const Field listed = moe_table["sparse_layers"];
  if (listed.present()) refuse_any(moe_table, {"dense_layers", "every"}, "sparse_layers is given too");
  const std::int64_t dense_layers = moe_table["dense_layers"].integer({0, model.layer_count() - 1}, 0);
  const std::int64_t every = moe_table["every"].integer({1, model.layer_count() - dense_layers}, 1);
  const auto sparse =
      marked_layers(listed, model, [&](int i) { return i >= dense_layers && (i - dense_layers + 1) % every == 0; });
  const bool needs_mlp = std::ranges::count(sparse, false) > 0;
  const Mlp mlp = needs_mlp || mlp_table.present() ? read_mlp(mlp_table) : Mlp{};
  for (int i = 0; i < model.layer_count(); ++i) model.layers[i].push_back(sparse[i] ? Block(moe) : Block(mlp));
}

Router read_router(const Field& table, const Model& model, const Moe& moe) {
  Router router{.sigmoid = table["sigmoid"].flag(false),
                .normalize = table["normalize"].flag(true),
                .scale = table["scale"].number(0, 1e6, 1),
                .groups = moe.groups,
                .biased = model.balanced_by_bias};
  if (table["aux_loss"].present()) router.aux_loss_coef = table["aux_loss"].number(0, 1e3);
  return router;
}

void description_keys(const Field& file, const Model& model, Numerics& numerics) {
  const Mlp* const mlp = model.find<Mlp>();
  const Moe* const moe = model.find<Moe>();
  numerics.activation = file["activation"].text((mlp != nullptr ? mlp->gated : moe->gated) ? "silu" : "gelu");
  if (file["swiglu_limit"].present()) numerics.swiglu_limit = file["swiglu_limit"].number(0, 1e9);
  numerics.norm_epsilon = file["norm_epsilon"].number(0, 1, numerics.norm_epsilon);
  numerics.attention_dropout = attention_dropout(file);
  numerics.residual_dropout = file["dropout"].number(0, 1, 0);
  numerics.rope.interleaved = file["rope_parameters"]["interleaved"].flag(false);
  if (moe != nullptr) numerics.router = read_router(file["moe"], model, *moe);
}

}  // namespace

const Family& description_family() {
  static constexpr Family kFamily{
      .type = "custom",
      .shape = read_description,
      .numerics = NumericsReader{.norm_epsilon = 1e-5, .rotary_share = 1, .own_keys = description_keys}};
  return kFamily;
}

Model read_description(const Field& file) {
  require_version(file, 1);
  file.refuse_keys_but({"layers", "hidden", "vocabulary", "tied", "context", "positions", "norm_bias", "dropout",
                        "predictors", "norm_epsilon", "activation", "swiglu_limit", "attention", "indexer", "delta_net",
                        "rope_parameters", "mlp", "moe"});
  // `read_numerics` reads these, under transformers' names.
  if (const Field rope = file["rope_parameters"]; rope.present()) {
    rope.refuse_keys_but({"rope_theta", "partial_rotary_factor", "interleaved", "rope_type", "factor",
                          "original_max_position_embeddings", "mscale", "mscale_all_dim", "beta_fast", "beta_slow",
                          "truncate", "low_freq_factor", "high_freq_factor"});
  }
  Model model;
  model.family = description_family().type;
  model.layers.resize(file["layers"].integer({1, kMaxLayers}));
  model.hidden = file["hidden"].integer({1, kMaxWidth});
  model.vocabulary = file["vocabulary"].integer({1, kMaxVocabulary});
  model.tied_embeddings = file["tied"].flag(false);
  model.positions = file["positions"].integer({0, kMaxSequence}, 0);
  model.context = file["context"].integer({1, kMaxSequence}, model.positions);
  model.norm_bias = file["norm_bias"].flag(false);
  model.embedding_dropout = model.residual_dropout = families::drops(file["dropout"]);
  add_attention(model, file);
  add_delta_net(model, file["delta_net"]);
  add_feed_forward(model, file["mlp"], file["moe"]);
  model.mtp_layers.assign(file["predictors"].integer({0, kMaxMtpLayers}, 0), model.layers.back());
  return model;
}

}  // namespace caravan::model
