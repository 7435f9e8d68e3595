#include "model/description.h"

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

LatentAttention latent_attention(const Field& table, const Model& model) {
  refuse_any(table, {"kv_heads", "window", "full_every", "qk_norm"}, "does not apply to latent attention (kv_rank)");
  const std::int64_t head_dim = head_size(table["head_dim"], 128);
  return {.heads = table["heads"].integer({1, kMaxHeads}),
          .q_rank = table["q_rank"].integer({0, kMaxWidth}, 0),
          .kv_rank = table["kv_rank"].integer({1, kMaxWidth}),
          .plain_dim = head_dim,
          .rotary_dim = head_size(table["rotary_dim"], 64),
          .value_dim = head_size(table["value_dim"], head_dim),
          .bias = table["bias"].flag(false),
          .dropout = model.residual_dropout};
}

Attention grouped_attention(const Field& table, const Model& model) {
  refuse_any(table, {"q_rank", "rotary_dim", "value_dim"}, "applies only to latent attention, which needs kv_rank");
  const std::int64_t heads = table["heads"].integer({1, kMaxHeads});
  const bool bias = table["bias"].flag(false);
  const Attention attention{.heads = heads,
                            .kv_heads = head_count(table["kv_heads"], heads),
                            .head_dim = head_size(table["head_dim"], model.hidden / heads),
                            .window = table["window"].integer({0, kMaxSequence}, 0),
                            .qkv_bias = bias,
                            .out_bias = bias,
                            .qk_norm = table["qk_norm"].flag(false),
                            .rotary = model.positions == 0,
                            .dropout = model.residual_dropout};
  if (heads % attention.kv_heads != 0) table["kv_heads"].refuse(fmt::format("must divide the {} heads", heads));
  if (model.hidden % heads != 0 && !table["head_dim"].present()) {
    table["heads"].refuse(fmt::format("must divide the hidden size, {}, unless head_dim is given", model.hidden));
  }
  if (attention.window == 0) refuse_any(table, {"full_every"}, "applies only with a window");
  return attention;
}

void add_attention(Model& model, const Field& table) {
  table.refuse_keys_but({"heads", "kv_heads", "head_dim", "window", "full_every", "qk_norm", "bias", "q_rank",
                         "kv_rank", "rotary_dim", "value_dim"});
  if (table["kv_rank"].present()) {
    families::add_to_every_layer(model, latent_attention(table, model));
    return;
  }
  const Attention attention = grouped_attention(table, model);
  Attention full = attention;
  full.window = 0;
  const std::int64_t every = table["full_every"].integer({1, kMaxLayers}, kMaxLayers + 1);
  for (int i = 0; i < model.layer_count(); ++i) model.layers[i] = {(i + 1) % every == 0 ? full : attention};
}

Mlp read_mlp(const Field& table) {
  table.refuse_keys_but({"width", "gated", "bias"});
  return {table["width"].integer({1, kMaxWidth}), table["bias"].flag(false), table["gated"].flag(true)};
}

Moe read_moe(const Field& table) {
  table.refuse_keys_but({"experts", "top_k", "width", "gated", "shared_width", "dense_layers", "every"});
  Moe moe = families::routed_experts(table["experts"], table["top_k"], table["width"], {});
  moe.shared_width = table["shared_width"].integer({0, kMaxWidth}, 0);
  moe.gated = table["gated"].flag(true);
  return moe;
}

void add_feed_forward(Model& model, const Field& mlp_table, const Field& moe_table) {
  if (!moe_table.present()) {
    families::add_to_every_layer(model, read_mlp(mlp_table));
    return;
  }
  const Moe moe = read_moe(moe_table);
  const std::int64_t dense_layers = moe_table["dense_layers"].integer({0, model.layer_count() - 1}, 0);
  const std::int64_t every = moe_table["every"].integer({1, model.layer_count() - dense_layers}, 1);
  const bool needs_mlp = dense_layers > 0 || every > 1;
  const Mlp mlp = needs_mlp || mlp_table.present() ? read_mlp(mlp_table) : Mlp{};
  for (int i = 0; i < model.layer_count(); ++i) {
    const bool sparse = i >= dense_layers && (i - dense_layers + 1) % every == 0;
    model.layers[i].push_back(sparse ? Block(moe) : Block(mlp));
  }
}

void description_keys(const Field& file, const Model& model, Numerics& numerics) {
  const Mlp* const mlp = model.find<Mlp>();
  if (!(mlp != nullptr ? mlp->gated : model.find<Moe>()->gated)) numerics.activation = "gelu";
  numerics.attention_dropout = numerics.residual_dropout = file["dropout"].number(0, 1, 0);
  numerics.router.normalize = true;
}

}  // namespace

const Family& description_family() {
  static constexpr Family kFamily{.type = "custom",
                                  .shape = read_description,
                                  .numerics = NumericsReader{.norm_epsilon = 1e-5, .own_keys = description_keys}};
  return kFamily;
}

Model read_description(const Field& file) {
  require_version(file, 1);
  file.refuse_keys_but({"layers", "hidden", "vocabulary", "tied", "context", "positions", "norm_bias", "dropout",
                        "predictors", "attention", "mlp", "moe"});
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
  add_attention(model, file["attention"]);
  add_feed_forward(model, file["mlp"], file["moe"]);
  model.mtp_layers.assign(file["predictors"].integer({0, kMaxMtpLayers}, 0), model.layers.back());
  return model;
}

}  // namespace caravan::model
