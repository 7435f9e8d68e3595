#include "model/families/families.h"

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
  throw InputError("{}: unknown model_type {}. Describe the model in TOML (docs/models.md), or use one of {}",
                   type.source(), quote(name), join(known));
}

Model text_model(const Field& config, const Family& family) {
  const Field text = config["text_config"];
  if (const Field stray = config["hidden_size"]; stray.present() && !text.present()) {
    stray.refuse(fmt::format("a {} config keeps its text model under text_config", family.type));
  }
  const Field type = text["model_type"];
  Model model = (type.present() ? find_family(type) : family).read(text);
  if (!config["vision_config"].is_null()) model.left_out.emplace_back("the vision encoder");
  if (config["audio_config"].present()) model.left_out.emplace_back("the audio encoder");
  return model;
}

}  // namespace

Model read(const Field& config) {
  const Family& family = find_family(config["model_type"]);
  Model model = family.multimodal ? text_model(config, family) : family.read(config);
  model.family = family.type;
  const Field text = family.multimodal ? config["text_config"] : config;
  if (config["quantization_config"].present() || text["quantization_config"].present()) {
    model.left_out.emplace_back("quantization_config (weights are counted unquantized)");
  }
  return model;
}

}  // namespace caravan::model::families
