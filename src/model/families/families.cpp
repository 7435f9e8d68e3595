#include "model/families/families.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "base/json_writer.h"
#include "base/spelling.h"
#include "model/description.h"

namespace caravan::model::families {
namespace {

const std::vector<Family>& all() {
  static const std::vector<Family> kFamilies = [] {
    std::vector<Family> families;
    for (const auto rows : kRows) std::ranges::copy(rows(), std::back_inserter(families));
    std::ranges::sort(families, {}, &Family::type);
    return families;
  }();
  return kFamilies;
}

const Family& find_family(const Field& type) {
  const std::string name = type.text();
  std::vector<std::string> known;
  for (const Family& family : all()) {
    if (family.type == name) return family;
    known.emplace_back(family.type);
  }
  const std::string hint = suggestion(name, known);
  throw InputError("{}: unknown model_type {}{} Describe the model in TOML (docs/models.md), or use one of {}",
                   type.source(), quote(name), hint.empty() ? "." : hint, join(known));
}

/// A key that is left out takes its default, so one that was retyped as "Hidden Size" would pass unseen. It is refused
/// if the plain spelling would give another model.
Model read_as_spelt(const Field& config, const Family& family) {
  Model model = family.shape(config);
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
      family.shape(Field::parse_json(fmt::format("{{{}}}", join(entries)), config.source()).over(config));
  const auto shape = [](const Model& one) {
    return std::tie(one.hidden, one.vocabulary, one.tied_embeddings, one.context, one.layers, one.mtp_layers);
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
  const Field tied = config["tie_word_embeddings"];
  if (family.ties_at_top) {
    model.tied_embeddings = tied.flag(false);
  } else if (!text["tie_word_embeddings"].present()) {
    model.tied_embeddings = tied.flag(model.tied_embeddings);
  }
  if (!config["vision_config"].is_null()) model.left_out.emplace_back("the vision encoder");
  if (config["audio_config"].present()) model.left_out.emplace_back("the audio encoder");
  return model;
}

}  // namespace

Model read(const Field& config) {
  const Family& family = find_family(config["model_type"]);
  Model model = family.multimodal ? text_model(config, family) : read_as_spelt(config, family);
  model.family = family.type;
  model.balanced_by_bias = family.balanced_by_bias;
  const Field text = family.multimodal ? config["text_config"] : config;
  if (config["quantization_config"].present() || text["quantization_config"].present()) {
    model.left_out.emplace_back("quantization_config (weights are counted unquantized)");
  }
  return model;
}

}  // namespace caravan::model::families

namespace caravan::model {

const Family& family_of(const Model& model) {
  const auto found = std::ranges::find(families::all(), model.family, &Family::type);
  return found == families::all().end() ? description_family() : *found;
}

std::vector<std::string> trainable_types() {
  std::vector<std::string> types;
  for (const Family& family : families::all()) {
    if (family.is_trainable()) types.emplace_back(family.type);
  }
  return types;
}

}  // namespace caravan::model
