#include "cli/description.h"

#include <array>

#include "base/presets.h"
#include "base/report/columns.h"

namespace caravan::cli {
namespace {

constexpr auto kSettingKinds = std::to_array({"switch", "count", "number", "time", "size", "rate", "text", "choice"});
constexpr auto kColumnKinds = std::to_array(
    {"flag", "count", "number", "time", "size", "rate", "flop rate", "text", "list", "map", "record", "any"});

Json setting_json(const Setting& setting) {
  return Json::object({{"flag", setting.flag()},
                       {"kind", kSettingKinds.at(static_cast<std::size_t>(setting.kind))},
                       {"syntax", setting.type_name},
                       {"is_list", setting.is_list},
                       {"is_negatable", setting.is_negatable()},
                       {"is_path", setting.is_input || setting.output.has_value()},
                       {"presets", setting.presets},
                       {"choices", setting.presets.empty() ? setting.choices : preset_names(setting.presets)}});
}

Json type_json(const Type& type);

Json record_json(const Schema& schema) {
  Json columns = Json::object();
  for (const Column& column : schema.columns) {
    if ((column.media & kInJson) != 0) columns.set(column.key, type_json(column.type));
  }
  return Json::object({{"name", schema.name}, {"summary", schema.summary}, {"columns", columns}});
}

Json type_json(const Type& type) {
  return Json::object({{"kind", kColumnKinds.at(static_cast<std::size_t>(type.kind))},
                       {"nullable", type.nullable},
                       {"choices", type.choices},
                       {"item", type.item ? type_json(*type.item) : Json()},
                       {"record", type.record != nullptr ? record_json(type.record()) : Json()}});
}

}  // namespace

Json describe(const Program& program) {
  Json commands = Json::object();
  for (const Command* const command : commands_of(program)) {
    Json settings = Json::list();
    for (const Setting& setting : command->settings()) settings.push(setting_json(setting));
    const Json result = command->result != nullptr ? record_json(command->result()) : Json();
    commands.set(command->name, Json::object({{"settings", settings}, {"result", result}}));
  }
  return commands;
}

}  // namespace caravan::cli
