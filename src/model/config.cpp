#include "model/config.h"

#include <filesystem>

#include "base/files.h"
#include "base/presets.h"
#include "model/description.h"
#include "model/families/families.h"
#include "model/totals.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

/// Every config is called config.json, so that one takes its folder's name.
std::string name_from(const fs::path& file) {
  const fs::path whole = fs::absolute(file).lexically_normal();
  return printable((whole.filename() == "config.json" ? whole.parent_path().filename() : whole.stem()).string());
}

}  // namespace

Config find_config(const std::string& argument) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(argument, ignored);
  const fs::path file = is_folder ? fs::path(argument) / "config.json" : fs::path(argument);
  const std::string extension = to_lower(file.extension().string());
  if (fs::exists(file, ignored)) {
    if (extension == ".toml") return {Field::parse_toml(read_text(file), file), name_from(file), "", true};
    return {Field::parse_json(read_text(file), file), name_from(file), is_folder ? argument : ""};
  }
  if (const auto text = find_preset("models", argument)) {
    return {Field::parse_json(*text, "preset " + argument), to_lower(argument), ""};
  }
  if (is_folder) throw InputError("the model folder {} holds no config.json", quote(argument));
  const bool is_path = file.has_parent_path() || extension == ".json" || extension == ".toml";
  throw InputError("model {}: no such file, folder or preset{}", quote(argument),
                   is_path ? "" : preset_hint("models", argument));
}

Model read_model(const Config& config) {
  Model model = config.is_description ? read_description(config.fields) : families::read(config.fields);
  model.name = config.name;
  // Counting refuses a model past the limit on size.
  count_parameters(model);
  count_predictor_parameters(model);
  return model;
}

}  // namespace caravan::model
