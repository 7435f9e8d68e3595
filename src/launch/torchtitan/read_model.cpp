#include "launch/torchtitan/read_model.h"

#include <filesystem>

#include "base/json_writer.h"
#include "base/spelling.h"
#include "launch/torchtitan/flavors.h"

namespace caravan::launch::torchtitan {
namespace {

using Kind = PythonValue::Kind;
/// One of torchtitan's arguments, and the key of a Hugging Face config that says the same.
using Renamed = std::pair<std::string_view, std::string_view>;

constexpr Renamed kLayerSizes[] = {{"n_layers", "num_hidden_layers"},
                                   {"dim", "hidden_size"},
                                   {"n_heads", "num_attention_heads"},
                                   {"n_kv_heads", "num_key_value_heads"},
                                   {"head_dim", "head_dim"},
                                   {"hidden_dim", "intermediate_size"},
                                   {"dense_hidden_dim", "intermediate_size"},
                                   {"moe_hidden_dim", "moe_intermediate_size"},
                                   {"num_experts", "num_local_experts"},
                                   {"top_k", "num_experts_per_tok"},
                                   {"router_top_k", "num_experts_per_tok"},
                                   {"n_dense_layers", "first_k_dense_replace"},
                                   {"q_lora_rank", "q_lora_rank"},
                                   {"kv_lora_rank", "kv_lora_rank"},
                                   {"qk_nope_head_dim", "qk_nope_head_dim"},
                                   {"qk_rope_head_dim", "qk_rope_head_dim"},
                                   {"v_head_dim", "v_head_dim"},
                                   {"num_shared_experts", "n_shared_experts"},
                                   {"router_num_expert_groups", "n_group"},
                                   {"router_num_limited_groups", "topk_group"},
                                   {"shared_expert_hidden_dim", "shared_expert_intermediate_size"},
                                   {"n_key_heads", "linear_num_key_heads"},
                                   {"n_value_heads", "linear_num_value_heads"},
                                   {"key_head_dim", "linear_key_head_dim"},
                                   {"value_head_dim", "linear_value_head_dim"},
                                   {"full_attention_interval", "full_attention_interval"}};

/// These cost nothing, but a plan that is made from the launch exports them again.
void add_numerics(Options& options, Json& config) {
  const auto carry = [&](Json& into, const std::string& path, std::string_view key) {
    if (const auto value = options.number({path})) into.set(key, *value);
    if (const auto value = options.flag({path})) into.set(key, *value);
  };
  carry(config, "each.eps", "rms_norm_eps");
  carry(config, "each.route_norm", "norm_topk_prob");
  carry(config, "each.coeff", "router_aux_loss_coef");
  carry(config, "model.layers.router_route_scale", "routed_scaling_factor");
  const std::string rope = "model.layers.rope.";
  Json scaling = Json::object();
  const std::string kind = options.text({rope + "scaling"}).value_or("");
  scaling.set("rope_type", kind == "llama" ? "llama3" : kind == "yarn" ? "yarn" : "default");
  for (const auto& [argument, key] : {Renamed{"theta", "rope_theta"},
                                      {"scaling_factor", "factor"},
                                      {"rope_factor", "factor"},
                                      {"low_freq_factor", "low_freq_factor"},
                                      {"high_freq_factor", "high_freq_factor"},
                                      {"beta_fast", "beta_fast"},
                                      {"beta_slow", "beta_slow"},
                                      {"truncate", "truncate"}})
    carry(scaling, rope + std::string(argument), key);
  if (const auto length = options.count({rope + "original_max_position_embeddings", rope + "original_seq_len"}))
    scaling.set("original_max_position_embeddings", *length);
  for (const std::string_view key : {"mscale", "mscale_all_dim"}) carry(scaling, "model.layers.mscale", key);
  if (const auto rotary = options.count({"model.layers.rotary_dim"}))
    scaling.set("partial_rotary_factor", 1.0 * *rotary / options.count({"model.layers.head_dim"}).value_or(*rotary));
  config.set("rope_parameters", std::move(scaling));
}

/// Empty for a builder that is not known.
std::string_view family_of(std::string_view builder, Options& options) {
  if (builder == "_build_llama3_layers") return "llama";
  if (builder == "_build_qwen3_layers") return options.is_none({"each.qk_norm"}) ? "llama" : "qwen3";
  if (builder == "_build_qwen3_moe_layers") return options.is_none({"each.qk_norm"}) ? "mixtral" : "qwen3_moe";
  if (builder == "_build_qwen35_layers") return "qwen3_5_text";
  if (builder == "_build_qwen35_moe_layers") return "qwen3_5_moe_text";
  if (builder == "_build_gptoss_layers") return "gpt_oss";
  if (builder != "_build_dsv3_layers") return "";
  // The bias that balances the experts is all that sets the two apart.
  options.number({"each.load_balance_coeff"});
  return options.is_none({"each.load_balance_coeff"}) ? "deepseek_v2" : "deepseek_v3";
}

std::optional<model::Config> from_builder(const std::string& path, const PythonValue& layers, Options& options) {
  const std::string_view family = family_of(class_of(layers), options);
  const std::optional<int> vocabulary = options.count({"model.vocab_size"});
  if (layers.kind != Kind::Call || family.empty() || !vocabulary) return std::nullopt;
  Json config = Json::object({{"model_type", family}, {"vocab_size", *vocabulary}});
  config.set("tie_word_embeddings", options.flag({"model.enable_weight_tying"}).value_or(false));
  if (family.starts_with("deepseek")) config.set("n_group", 1).set("topk_group", 1);
  if (family == "deepseek_v2") config.set("topk_method", "group_limited_greedy");
  for (const auto& [argument, key] : kLayerSizes) {
    const std::string name = fmt::format("model.layers.{}", argument);
    if (options.find({name}) == nullptr || options.is_none({name})) continue;
    const std::optional<int> size = options.count({name}, 0);
    if (!size) return std::nullopt;
    config.set(family == "mixtral" && argument == "moe_hidden_dim" ? "intermediate_size" : key,
               argument == "q_lora_rank" && *size == 0 ? Json() : Json(*size));
  }
  if (options.object("model.mtp_layers", {"_build_mtp_layers"})) {
    config.set("num_nextn_predict_layers", options.count({"model.mtp_layers.num_mtp_layers"}, 0).value_or(0));
    options.pass({"model.mtp_layers.dim", "model.mtp_layers.enable_sp"});
  }
  add_numerics(options, config);
  options.accept({"model", "model.layers"});
  options.is_none({"model.layers.load_balance_coeff"});
  options.is_none({"each.load_balance_coeff"});
  options.pass({"model.dim", "model.tok_embeddings", "model.norm", "model.lm_head", "model.layers.rope",
                "model.layers.attn_backend", "model.layers.enable_sp", "model.layers.enable_ep",
                "model.layers.router_score_func", "model.layers.router_route_norm", "model.layers.aux_loss_coeff",
                "model.layers.has_vision_encoder"});
  return model::Config{Field::parse_json(config.on_one_line(), "the model of " + path), std::string(family)};
}

const Flavor* named_flavor(const std::string& path, Options& options) {
  const PythonValue* const call = options.find({"model", "model_spec"});
  if (call == nullptr) {
    const Flavor* const flavor =
        find_flavor(options.text({"model.name"}).value_or("llama3"), options.text({"model.flavor"}).value_or(""));
    if (flavor == nullptr) options.doubt({"model.flavor"});
    return flavor;
  }
  if (call->kind != Kind::Call || !is_among(class_of(*call), {"build_model_config", "model_registry"})) return nullptr;
  // A module within a package imports from its own folder.
  const std::string package = call->text.starts_with('.')
                                  ? std::filesystem::absolute(path).lexically_normal().parent_path().filename().string()
                                  : std::string(package_in(call->text));
  const Flavor* const flavor =
      find_flavor(package, call->items.empty() ? options.text({"model.flavor", "model_spec.flavor"}).value_or("")
                                               : call->items[0].text);
  if (flavor != nullptr) options.accept({"model", "model_spec"});
  return flavor;
}

}  // namespace

std::optional<model::Model> read_model(const std::string& path, Options& options, StatedLaunch& stated) {
  options.is_none({"model.vision_encoder"});
  options.pass({"model.parallelism", "model.seq_len", "model.max_context_length", "model.attn_backend",
                "model_spec.attn_backend", "each.eps", "each.route_norm", "each.coeff", "each.aux_loss"});
  if (const PythonValue* const layers = options.find({"model.layers"});
      layers != nullptr && layers->kind == Kind::Call) {
    stated.config = from_builder(path, *layers, options);
    return stated.config ? std::optional(model::read_model(*stated.config)) : std::nullopt;
  }
  const Flavor* const flavor = named_flavor(path, options);
  if (flavor == nullptr) return std::nullopt;
  model::Config config = model::find_config(std::string(flavor->preset));
  // A flavor has no layers for multi-token prediction until it is asked for them.
  const int mtp_layers = options.count({"model.num_mtp_layers", "model_spec.num_mtp_layers"}, 0).value_or(0);
  const auto presets_layers = std::ssize(model::read_model(config).mtp_layers);
  if (flavor->changes.empty() && (mtp_layers == 0 || mtp_layers == presets_layers)) {
    stated.run.state(&plan::ProblemRequest::model, config.name, {"its flavor"});
    if (mtp_layers < presets_layers) stated.run.state(&framework::SoftwareRequest::mtp, false, {"its flavor"});
    return model::read_model(config);
  }
  // Of two members with one key, the later holds. `Field::over` would lose a null, which means something here.
  const std::string preset = config.fields.to_json();
  const std::string changed =
      fmt::format(R"({}, {}{}"num_nextn_predict_layers": {}}})", preset.substr(0, preset.rfind('}')), flavor->changes,
                  flavor->changes.empty() ? "" : ", ", mtp_layers);
  stated.config = {Field::parse_json(changed, "the model of " + path),
                   fmt::format("{} {}", flavor->package, flavor->name)};
  return model::read_model(*stated.config);
}

}  // namespace caravan::launch::torchtitan
