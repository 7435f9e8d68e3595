#include "runtime/run/model_config.h"

#include "model/family.h"

namespace caravan::run {

Field changed(const Field& config, const Json& changes) {
  return Field::parse_json(changes.on_one_line(), config.source()).over(config);
}

model::Config text_config(model::Config config) {
  if (config.is_description) return config;
  const model::Model model = model::read_model(config);
  const model::Family& family = model::family_of(model);
  if (!family.multimodal || !family.is_trainable()) return config;
  const Field whole = config.fields;
  config.fields =
      changed(whole["text_config"],
              Json::object({{"model_type", model.family + "_text"}, {"tie_word_embeddings", model.tied_embeddings}}));
  if (const Field settings = whole["quantization_config"]; settings.present()) {
    config.fields =
        Field::parse_json(fmt::format(R"({{"quantization_config": {}}})", settings.to_json()), whole.source())
            .over(config.fields);
  }
  return config;
}

bool has_mtp_layers(const train::StoredWeights& weights) {
  return weights.holds(".eh_proj.weight") || weights.holds("mtp.fc.weight");
}

Field without_mtp_layers(const Field& config) {
  Json changes = Json::object();
  for (const char* const key :
       {"num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers", "num_mtp_modules"}) {
    if (config[key].present()) changes.set(key, 0);
  }
  return changed(config, changes);
}

}  // namespace caravan::run
