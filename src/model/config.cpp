#include "model/config.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/presets.h"
#include "model/description.h"
#include "model/families/families.h"
#include "model/hub.h"
#include "model/totals.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

/// Every config is called config.json, so that one takes its folder's name.
std::string name_from(const fs::path& file) {
  const fs::path whole = fs::absolute(file).lexically_normal();
  return printable((whole.filename() == "config.json" ? whole.parent_path().filename() : whole.stem()).string());
}

/// Whoever names a model's config.json means the weights beside it too.
std::string folder_of_weights(const fs::path& file) {
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::error_code ignored;
  const auto is_weights = [](const fs::path& path) { return path.extension() == ".safetensors"; };
  const bool has_weights =
      file.filename() == "config.json" && std::ranges::any_of(fs::directory_iterator(folder, ignored), is_weights);
  return has_weights ? folder.string() : "";
}

std::string path_hint(const std::string& argument) {
  const std::string owner = argument.substr(0, argument.find('/'));
  std::error_code ignored;
  if (!HubId::parse(argument) || !fs::exists(owner, ignored) || !find_hub_id(argument + "@main")) return "";
  return fmt::format(". There is a {} here, so for the Hugging Face id write {}@main", quote(owner), argument);
}

}  // namespace

Config find_config(const std::string& argument) {
  if (const auto text = find_preset("models", argument)) {
    return {Field::parse_json(*text, "preset " + argument), to_lower(argument), ""};
  }
  std::error_code ignored;
  const bool is_folder = fs::is_directory(argument, ignored);
  const fs::path file = is_folder ? fs::path(argument) / "config.json" : fs::path(argument);
  const std::string extension = to_lower(file.extension().string());
  if (fs::exists(file, ignored)) {
    if (extension == ".toml") return {Field::parse_toml(read_text(file), file), name_from(file), "", true};
    return {Field::parse_json(read_text(file), file), name_from(file), is_folder ? argument : folder_of_weights(file)};
  }
  if (is_folder) throw InputError("the model folder {} holds no config.json", quote(argument));
  if (const std::optional<HubId> id = find_hub_id(argument)) {
    const std::string text = read_from_hub(*id, {"config.json"}).text;
    return {Field::parse_json(text, fmt::format("config.json of {}", id->text())), id->text(), ""};
  }
  const bool is_path = file.has_parent_path() || extension == ".json" || extension == ".toml";
  throw InputError("model {}: no such file, folder or preset{}", quote(argument),
                   is_path ? path_hint(argument) : preset_hint("models", argument));
}

Model read_model(const Config& config) {
  Model model = config.is_description ? read_description(config.fields) : families::read(config.fields);
  model.name = config.name;
  // Counting refuses a model past the limit on size.
  count_parameters(model);
  count_mtp_parameters(model);
  return model;
}

}  // namespace caravan::model
