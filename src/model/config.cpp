#include "model/config.h"

#include <filesystem>

#include "base/files.h"
#include "base/presets.h"
#include "model/families/families.h"
#include "model/totals.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;

struct Family {
  std::string_view type;
  Model (*read)(const Field&);
};

constexpr Family kFamilies[] = {
    {"bloom", families::bloom},
    {"deepseek_v2", families::deepseek_v2},
    {"gpt2", families::gpt2},
    {"gpt_oss", families::gpt_oss},
    {"mpt", families::mpt},
    {"qwen2", families::qwen2},
    {"qwen2_moe", families::qwen2_moe},
    {"kimi_k2", families::deepseek_v3},
    {"deepseek_v3", families::deepseek_v3},
    {"llama", families::llama},
    {"mixtral", families::mixtral},
    {"qwen3", families::qwen3},
    {"qwen3_moe", families::qwen3_moe},
};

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
  if (fs::exists(file, ignored)) {
    return {Field::parse_json(read_text(file), file), name_from(file), is_folder ? argument : ""};
  }
  if (const auto text = find_preset("models", argument)) {
    return {Field::parse_json(*text, "preset " + argument), to_lower(argument), ""};
  }
  if (is_folder) throw InputError("the model folder {} holds no config.json", quote(argument));
  const bool is_path = file.has_parent_path() || file.extension() == ".json";
  throw InputError("model {}: no such file, folder or preset{}", quote(argument),
                   is_path ? "" : preset_hint("models", argument));
}

Model read_model(const Config& config) {
  const std::string type = config.fields["model_type"].text();
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    known.emplace_back(family.type);
    if (family.type != type) continue;
    Model model = family.read(config.fields);
    model.name = config.name;
    model.family = type;
    count_parameters(model);  // refuses a model past the limit on size
    return model;
  }
  throw InputError("{}: unknown model_type {}. The known ones are {}", config.fields.source(), quote(type),
                   join(known));
}

}  // namespace caravan::model
