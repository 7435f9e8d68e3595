#include "launch/megatron/stated_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/presets.h"
#include "base/text.h"
#include "launch/megatron/patterns.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::launch::megatron {
namespace {

std::int64_t kv_heads(const Statements& stated) {
  const std::int64_t heads = stated.count("num_attention_heads");
  // Megatron-DeepSpeed's needs no switch. Without the switch, num_query_groups keeps its default of 1.
  if (!stated.on("group_query_attention") && stated.has("num_key_value_heads"))
    return stated.count("num_key_value_heads", heads);
  if (stated.off("group_query_attention")) return heads;
  return stated.count("num_query_groups", stated.on("group_query_attention") ? 1 : heads);
}

std::int64_t mlp_width(const Statements& stated) {
  const std::int64_t plain = 4 * stated.count("hidden_size");
  return stated.count("ffn_hidden_size", stated.on("swiglu") ? plain * 2 / 3 / 64 * 64 : plain);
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
         (moe != nullptr ? moe->width == stated.count("moe_ffn_hidden_size", width)
                         : mlp != nullptr && mlp->width == width);
}

/// What the arguments leave out takes Megatron's defaults, which are GPT-2's.
class Description {
 public:
  Description(const Statements& stated, std::vector<std::string>& unread) : stated_(stated), unread_(unread) {}

  std::string text(std::int64_t vocabulary) && {
    add("layers", stated_.count("num_layers"));
    add("hidden", stated_.count("hidden_size"));
    add("vocabulary", vocabulary);
    add("tied", !stated_.on("untie_embeddings_and_output_weights"));
    const std::int64_t context = stated_.count("max_position_embeddings", stated_.count("seq_length"));
    if (context > 0) add(has_learned_positions() ? "positions" : "context", std::min(context, model::kMaxSequence));
    add("norm_bias", to_lower(stated_.text("normalization")) != "rmsnorm");
    copy("norm_epsilon", stated_.has("norm_epsilon") ? "norm_epsilon" : "layernorm_epsilon");
    add("dropout", stated_.number("hidden_dropout").value_or(0.1));
    add("predictors", stated_.count("mtp_num_layers"));
    add_activation();
    add_attention();
    add_variant();
    if (is_rotary()) add_rope();
    open("mlp");
    add("width", mlp_width(stated_));
    add("gated", is_gated());
    add("bias", has_bias());
    if (stated_.count("num_experts") > 1) add_experts();
    return std::move(text_);
  }

 private:
  void open(std::string_view table) { text_ += fmt::format("\n[{}]\n", table); }
  template <typename Value>
  void add(std::string_view name, const Value& value) {
    text_ += fmt::format("{} = {}\n", name, value);
  }
  void add_text(std::string_view name, std::string_view value) { add(name, fmt::format("\"{}\"", value)); }
  void copy(std::string_view name, std::string_view key, std::optional<double> fallback = {}) {
    if (const auto value = stated_.number(key); value || fallback) add(name, value ? *value : *fallback);
  }
  void copy_switch(std::string_view name, std::string_view key) {
    if (stated_.on(key)) add(name, true);
  }

  /// The argument is a list with a mark for each layer, or a period; `rule` says what that means for a layer.
  template <typename Rule>
  void copy_marks(std::string_view name, std::string_view key, bool inverts, const Rule& rule) {
    const std::string_view value = stated_.text(key);
    if (value.empty()) return;
    const std::int64_t layers = std::min(stated_.count("num_layers"), model::kMaxLayers);
    std::vector<int> marks = read_marks(value).value_or(std::vector<int>());
    const std::int64_t period = value.find_first_not_of("0123456789") == std::string::npos ? stated_.count(key) : 0;
    for (std::int64_t layer = 0; period > 0 && layer < layers; ++layer) marks.push_back(rule(layer, period) ? 1 : 0);
    if (std::ssize(marks) != layers) {
      unread_.emplace_back(key);
      return;
    }
    for (int& mark : marks) mark = inverts ? 1 - mark : mark;
    if (std::ranges::count(marks, 0) > 0 || name == "layers") add(name, '[' + join(marks) + ']');
  }
  static bool is_before_last(std::int64_t layer, std::int64_t period) { return (layer + 1) % period != 0; }

  bool is_latent() const { return stated_.on("multi_latent_attention"); }
  bool has_bias() const { return !stated_.off("add_bias_linear"); }
  bool is_gated() const { return stated_.on("swiglu") || stated_.on("quick_geglu"); }
  bool is_rotary() const {
    return is_latent() || stated_.on("use_rotary_position_embeddings") ||
           stated_.mentions("position_embedding_type", "ro") || stated_.mentions("position_embedding_type", "yarn");
  }
  bool has_learned_positions() const {
    return !is_rotary() && !stated_.off("add_position_embedding") &&
           (stated_.text("position_embedding_type").empty() || stated_.mentions("position_embedding_type", "absolute"));
  }

  void add_activation() {
    if (stated_.on("squared_relu")) add_text("activation", "relu2");
    if (!stated_.on("quick_geglu")) return;
    if (stated_.number("activation_func_clamp_value")) return copy("swiglu_limit", "activation_func_clamp_value");
    add_text("activation", "quick_gelu");
  }

  void add_attention() {
    open("attention");
    add("heads", stated_.count("num_attention_heads"));
    add("bias", has_bias());
    copy("dropout", "attention_dropout");
    if (is_latent()) {
      copy("q_rank", "q_lora_rank");
      copy("kv_rank", "kv_lora_rank", 32);
      copy("head_dim", "qk_head_dim");
      copy("rotary_dim", "qk_pos_emb_head_dim");
      copy("value_dim", "v_head_dim", 128);
      return;
    }
    add("kv_heads", kv_heads(stated_));
    copy("head_dim", "kv_channels");
    copy_switch("qkv_bias", "add_qkv_bias");
    copy_switch("qk_norm", "qk_layernorm");
    copy_switch("output_gate", "attention_output_gate");
    if (stated_.text("softmax_type") == "learnable") add("sinks", true);
    if (is_rotary()) {
      copy_marks("rotary_layers", "no_rope_freq", true, [](auto... place) { return !is_before_last(place...); });
    } else if (!has_learned_positions()) {
      add("rotary", false);
    }
    add_window();
  }

  /// "127,0" or "(127, 0)": the keys before a query and after it. -1 means all.
  void add_window() {
    std::string_view sizes = stated_.text("window_size");
    sizes.remove_prefix(std::min(sizes.find_first_not_of("([ "), sizes.size()));
    if (sizes.empty() || sizes.starts_with("-1")) return;
    Statements before;
    before.set("keys", sizes);
    if (!before.number("keys")) {
      unread_.emplace_back("window_size");
      return;
    }
    add("window", before.count("keys") + 1);
    copy_marks("windowed_layers", "window_attn_skip_freq", false, is_before_last);
  }

  void add_variant() {
    const std::string_view variant = stated_.text("experimental_attention_variant");
    if (variant == "dsa") {
      open("indexer");
      copy("heads", "dsa_indexer_n_heads");
      copy("head_dim", "dsa_indexer_head_dim");
      copy("top_k", "dsa_indexer_topk");
    } else if (variant == "gated_delta_net") {
      open("delta_net");
      copy_marks("layers", "linear_attention_freq", false, is_before_last);
      copy("key_heads", "linear_num_key_heads", 16);
      copy("value_heads", "linear_num_value_heads", 32);
      copy("key_dim", "linear_key_head_dim");
      copy("value_dim", "linear_value_head_dim");
      copy("kernel", "linear_conv_kernel_dim");
    }
  }

  void add_rope() {
    open("rope_parameters");
    copy("rope_theta", "rotary_base");
    copy("partial_rotary_factor", "rotary_percent");
    copy_switch("interleaved", "rotary_interleaved");
    if (is_latent() ? stated_.text("rope_type") != "rope" : stated_.text("position_embedding_type") == "yarn") {
      add_text("rope_type", "yarn");
      copy("factor", "rotary_scaling_factor", 1);
      copy("original_max_position_embeddings",
           is_latent() ? "original_max_position_embeddings" : "yarn_original_max_position_embeddings", 4096);
      copy("mscale", "mscale");
      copy("mscale_all_dim", "mscale_all_dim");
      copy("beta_fast", "yarn_beta_fast");
      copy("beta_slow", "yarn_beta_slow");
      add("truncate", !stated_.off("yarn_correction_range_round_to_int"));
    } else if (stated_.on("use_rope_scaling")) {
      add_text("rope_type", "llama3");
      copy("factor", "rope_scaling_factor", 8);
      text_ += "original_max_position_embeddings = 8192\nlow_freq_factor = 1\nhigh_freq_factor = 4\n";
    } else if (stated_.number("rotary_seq_len_interpolation_factor")) {
      add_text("rope_type", "linear");
      copy("factor", "rotary_seq_len_interpolation_factor");
    }
  }

  void add_experts() {
    open("moe");
    const std::int64_t top_k = stated_.count("moe_router_topk", stated_.count("topk", 2));
    add("experts", stated_.count("num_experts"));
    add("top_k", top_k);
    add("width", stated_.count("moe_ffn_hidden_size", mlp_width(stated_)));
    add("gated", is_gated());
    add("bias", has_bias());
    copy("shared_width", "moe_shared_expert_intermediate_size");
    copy_switch("shared_gate", "moe_shared_expert_gate");
    if (!stated_.has("moe_layer_freq")) copy("every", "expert_interval");
    copy_marks("sparse_layers", "moe_layer_freq", false, [](auto layer, auto period) { return layer % period == 0; });
    if (stated_.number("moe_router_group_topk")) {
      copy("groups", "moe_router_num_groups");
      copy("chosen_groups", "moe_router_group_topk");
    }
    copy_switch("balanced_by_bias", "moe_router_enable_expert_bias");
    const bool sigmoid = stated_.text("moe_router_score_function") == "sigmoid";
    add("sigmoid", sigmoid);
    add("normalize", sigmoid ? top_k > 1 : !stated_.on("moe_router_pre_softmax"));
    copy("scale", "moe_router_topk_scaling_factor");
    copy("aux_loss", "moe_aux_loss_coeff");
  }

  const Statements& stated_;
  std::vector<std::string>& unread_;
  std::string text_ = "version = 1\n";
};

}  // namespace

bool states_shape(const Statements& stated) {
  return stated.count("num_layers") > 0 && stated.count("hidden_size") > 0 && stated.count("num_attention_heads") > 0;
}

std::string_view undescribed_by(const Statements& stated) {
  for (const char* const key :
       {"hybrid_override_pattern", "hybrid_layer_pattern", "heterogeneous_layers_config_path"}) {
    if (!stated.text(key).empty()) return key;
  }
  const std::string_view variant = stated.text("experimental_attention_variant");
  return variant.empty() || variant == "dsa" || variant == "gated_delta_net" ? "" : "experimental_attention_variant";
}

std::int64_t vocabulary_of(const Statements& stated) {
  return stated.count("padded_vocab_size", stated.count("vocab_size"));
}

std::optional<std::string> preset_of_shape(const Statements& stated, std::optional<double> parameters) {
  std::optional<std::string> best;
  double least = INFINITY;
  for (const std::string& name : preset_names("models")) {
    const model::Model model = model::load_model(name);
    if (!has_shape(model, stated)) continue;
    const double miss = std::abs(static_cast<double>(model::count_parameters(model).total) - parameters.value_or(0));
    if (miss >= least) continue;
    least = miss;
    best = name;
  }
  return best;
}

std::string describe_model(const Statements& stated, std::int64_t vocabulary, std::vector<std::string>& unread) {
  return Description(stated, unread).text(vocabulary);
}

}  // namespace caravan::launch::megatron
