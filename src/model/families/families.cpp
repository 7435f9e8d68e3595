#include "model/families/families.h"

#include <tuple>

#include "base/json_writer.h"
#include "base/spelling.h"

namespace caravan::model::families {
namespace {

struct Family {
  std::string_view type;
  Model (*read)(const Field&);
  /// The text model is under `text_config`, beside encoders for other media.
  bool multimodal = false;
};

constexpr Family kFamilies[] = {
    {"bloom", bloom},
    {"deepseek_v2", deepseek_v2},
    {"deepseek_v3", deepseek_v3},
    {"deepseek_v32", deepseek_v32},
    {"deepseek_v4", deepseek_v4},
    {"gemma2", gemma2},
    {"gemma3", gemma3_text, true},
    {"gemma3_text", gemma3_text},
    {"gemma4", gemma4_text, true},
    {"gemma4_text", gemma4_text},
    {"glm4_moe", glm4_moe},
    {"glm_moe_dsa", glm_moe_dsa},
    {"gpt2", gpt2},
    {"gpt_neox", gpt_neox},
    {"gpt_oss", gpt_oss},
    {"kimi_k2", deepseek_v3},
    {"kimi_k25", deepseek_v3, true},
    {"llama", llama},
    {"llama4", llama4_text, true},
    {"llama4_text", llama4_text},
    {"minimax_m2", minimax_m2},
    {"mistral", mistral},
    {"mixtral", mixtral},
    {"mpt", mpt},
    {"nemotron_h", nemotron_h},
    {"olmo2", olmo2},
    {"olmoe", olmoe},
    {"phi3", phi3},
    {"qwen2", qwen2},
    {"qwen2_moe", qwen2_moe},
    {"qwen3", qwen3},
    {"qwen3_5", qwen3_5_text, true},
    {"qwen3_5_moe", qwen3_5_moe_text, true},
    {"qwen3_5_moe_text", qwen3_5_moe_text},
    {"qwen3_5_text", qwen3_5_text},
    {"qwen3_moe", qwen3_moe},
    {"qwen3_next", qwen3_next},
};

const Family& find_family(const Field& type) {
  const std::string name = type.text();
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (family.type == name) return family;
    known.emplace_back(family.type);
  }
  const std::string hint = suggestion(name, known);
  throw InputError("{}: unknown model_type {}{} Describe the model in TOML (docs/models.md), or use one of {}",
                   type.source(), quote(name), hint.empty() ? "." : hint, join(known));
}

/// A key that is left out takes its default, so one that was retyped as "Hidden Size" would pass unseen. It is refused
/// if the usual spelling would give another model.
Model read_as_spelt(const Field& config, const Family& family) {
  Model model = family.read(config);
  constexpr std::size_t kMostChecked = 256;
  std::vector<std::string> respelt;
  std::vector<std::string> entries;
  for (const std::string& key : config.keys()) {
    const std::string plain = plain_key(key);
    if (plain == key || entries.size() == kMostChecked || !config[key].present() || config[plain].present()) continue;
    if (respelt.size() < 3) respelt.push_back(fmt::format("{} as {}", quote(key), quote(plain)));
    entries.push_back(fmt::format("{}: {}", Json(plain).on_one_line(), config[key].to_json()));
  }
  if (entries.empty()) return model;
  const Model meant =
      family.read(Field::parse_json(fmt::format("{{{}}}", join(entries)), config.source()).over(config));
  const auto shape = [](const Model& one) {
    return std::tie(one.hidden, one.vocabulary, one.tied_embeddings, one.context, one.layers, one.predictors);
  };
  if (shape(meant) == shape(model)) return model;
  throw InputError("{}: keys must be in lower case, with underscores; write {}", config.where(), join(respelt));
}

Model text_model(const Field& config, const Family& family) {
  const Field text = config["text_config"];
  if (const Field stray = config["hidden_size"]; stray.present() && !text.present()) {
    stray.refuse(fmt::format("a {} config keeps its text model under text_config", family.type));
  }
  for (const std::string& key : config.keys()) {
    if (!text.present() && key != "text_config" && plain_key(key) == "text_config") {
      config[key].refuse("its key must be written text_config");
    }
  }
  const Field type = text["model_type"];
  Model model = read_as_spelt(text, type.present() ? find_family(type) : family);
  if (!config["vision_config"].is_null()) model.left_out.emplace_back("the vision encoder");
  if (config["audio_config"].present()) model.left_out.emplace_back("the audio encoder");
  return model;
}

}  // namespace

Model read(const Field& config) {
  const Family& family = find_family(config["model_type"]);
  Model model = family.multimodal ? text_model(config, family) : read_as_spelt(config, family);
  model.family = family.type;
  const Field text = family.multimodal ? config["text_config"] : config;
  if (config["quantization_config"].present() || text["quantization_config"].present()) {
    model.left_out.emplace_back("quantization_config (weights are counted unquantized)");
  }
  return model;
}

}  // namespace caravan::model::families
