#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/presets.h"
#include "importers/logs/formats.h"
#include "importers/logs/scan.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::importers::logs {
namespace {

std::int64_t kv_heads(const Statements& stated) {
  const std::int64_t heads = stated.count("num_attention_heads");
  // Without grouping, num_query_groups keeps its default of 1.
  if (stated.off("group_query_attention")) return heads;
  return stated.count("num_query_groups", stated.count("num_key_value_heads", heads));
}

std::int64_t mlp_width(const Statements& stated) {
  return stated.count("ffn_hidden_size", 4 * stated.count("hidden_size"));
}

bool has_shape(const model::Model& model, const Statements& stated) {
  const std::int64_t experts = stated.count("num_experts");
  const auto* attention = model.find<model::Attention>();
  const auto* mlp = model.find<model::Mlp>();
  const auto* moe = model.find<model::Moe>();
  const std::int64_t width = mlp_width(stated);
  return model.layer_count() == stated.count("num_layers") && model.hidden == stated.count("hidden_size") &&
         model.experts() == (experts > 1 ? experts : 0) &&
         (attention == nullptr ||
          (attention->heads == stated.count("num_attention_heads") && attention->kv_heads == kv_heads(stated))) &&
         (moe == nullptr || moe->top_k == stated.count("moe_router_topk", moe->top_k)) &&
         ((mlp != nullptr && mlp->width == width) ||
          (moe != nullptr && moe->width == stated.count("moe_ffn_hidden_size", width)));
}

/// Among presets of the same shape, the logged parameter count decides.
std::optional<LoggedModel> matching_preset(const Statements& stated, std::optional<double> parameters) {
  std::optional<LoggedModel> best;
  double least = INFINITY;
  for (const std::string& name : preset_names("models")) {
    const model::Model model = model::load_model(name);
    if (!has_shape(model, stated)) continue;
    const double miss = std::abs(static_cast<double>(model::count_parameters(model).total) - parameters.value_or(0));
    if (miss >= least) continue;
    least = miss;
    best = {.preset = name, .source = "a preset with the shape of its arguments"};
  }
  return best;
}

std::string attention_table(const Statements& stated, bool bias) {
  std::string text = fmt::format("\n[attention]\nheads = {}\nbias = {}\n", stated.count("num_attention_heads"), bias);
  const auto copy = [&](const char* name, const char* key) {
    if (stated.count(key) > 0) text += fmt::format("{} = {}\n", name, stated.count(key));
  };
  if (!stated.on("multi_latent_attention")) {
    copy("head_dim", "kv_channels");
    return text + fmt::format("kv_heads = {}\nqk_norm = {}\n", kv_heads(stated), stated.on("qk_layernorm"));
  }
  copy("q_rank", "q_lora_rank");
  copy("kv_rank", "kv_lora_rank");
  copy("head_dim", "qk_head_dim");
  copy("rotary_dim", "qk_pos_emb_head_dim");
  copy("value_dim", "v_head_dim");
  return text;
}

std::string moe_table(const Statements& stated, bool gated) {
  if (stated.count("num_experts") <= 1) return "";
  // moe_layer_freq is a period, or a list with a 1 for each sparse layer.
  std::int64_t dense_layers = 0;
  std::int64_t every = stated.count("moe_layer_freq", stated.count("expert_interval", 1));
  if (const std::string_view pattern = stated.text("moe_layer_freq"); pattern.starts_with('[')) {
    dense_layers = std::ranges::count(pattern, '0');
    every = 1;
  }
  return fmt::format(
      "\n[moe]\nexperts = {}\ntop_k = {}\nwidth = {}\ngated = {}\nshared_width = {}\ndense_layers = {}\nevery = {}\n",
      stated.count("num_experts"), stated.count("moe_router_topk", stated.count("topk", 2)),
      stated.count("moe_ffn_hidden_size", mlp_width(stated)), gated,
      stated.count("moe_shared_expert_intermediate_size"), dense_layers, every);
}

/// What the arguments leave out takes Megatron's defaults, which are GPT-2's.
std::string describe(const Statements& stated, std::int64_t vocabulary) {
  const bool gated = stated.on("swiglu");
  const bool bias = !stated.off("add_bias_linear");
  const std::string_view positions = stated.text("position_embedding_type");
  const bool learned =
      !stated.on("use_rotary_position_embeddings") && (positions.empty() || contains(positions, "absolute"));
  return fmt::format(
      "version = 1\nlayers = {}\nhidden = {}\nvocabulary = {}\ntied = {}\npositions = {}\nnorm_bias = {}\n"
      "dropout = {}\npredictors = {}\n{}\n[mlp]\nwidth = {}\ngated = {}\nbias = {}\n{}",
      stated.count("num_layers"), stated.count("hidden_size"), vocabulary,
      !stated.on("untie_embeddings_and_output_weights"),
      learned ? stated.count("max_position_embeddings", stated.count("seq_length")) : 0,
      to_lower(stated.text("normalization")) != "rmsnorm", stated.number("hidden_dropout").value_or(0.1),
      stated.count("mtp_num_layers"), attention_table(stated, bias), mlp_width(stated), gated, bias,
      moe_table(stated, gated));
}

}  // namespace

void find_megatron_model(const Statements& stated, TrainingLog& log) {
  constexpr std::int64_t kGpt2Vocabulary = 50304;
  if (stated.count("num_layers") == 0 || stated.count("hidden_size") == 0 || stated.count("num_attention_heads") == 0) {
    return;
  }
  if (!stated.text("hybrid_override_pattern").empty()) {
    log.notes.emplace_back("the shape of a hybrid model is not read from the log");
    return;
  }
  const std::int64_t vocabulary = stated.count("padded_vocab_size", stated.count("vocab_size"));
  if (vocabulary == 0 || !stated.has("swiglu")) log.model = matching_preset(stated, log.parameters);
  if (log.model) return;
  log.model = {.description = describe(stated, vocabulary > 0 ? vocabulary : kGpt2Vocabulary),
               .source = "its arguments"};
  if (vocabulary == 0) log.model->source += fmt::format(", assuming GPT-2's vocabulary of {}", kGpt2Vocabulary);
  if (!stated.has("swiglu")) log.model->source += ", assuming two-matrix MLPs";
}

}  // namespace caravan::importers::logs
