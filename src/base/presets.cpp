#include "base/presets.h"
#include "base/format_version.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/files.h"
#include "base/spelling.h"
#include "base/text.h"

namespace caravan {
namespace {

struct Preset {
  std::string_view kind;
  std::string_view name;
  std::string_view text;
};

constexpr Preset kPresets[] = {
#include "presets.inc"
};

std::map<const Preset*, std::string>& replacements() {
  static std::map<const Preset*, std::string> texts;
  return texts;
}

const Preset* lookup(std::string_view kind, std::string_view name) {
  const std::string wanted = to_lower(name);
  for (const Preset& preset : kPresets) {
    if (preset.kind == kind && preset.name == wanted) return &preset;
  }
  return nullptr;
}

}  // namespace

std::optional<std::string_view> find_preset(std::string_view kind, std::string_view name) {
  const Preset* const preset = lookup(kind, name);
  if (preset == nullptr) return std::nullopt;
  const auto replaced = replacements().find(preset);
  return replaced == replacements().end() ? preset->text : replaced->second;
}

std::optional<std::string> own_version(std::string_view kind, const std::string& name, const std::string& folder) {
  if (lookup(kind, name) == nullptr) return std::nullopt;
  const std::filesystem::path path = std::filesystem::path(folder) / name;
  const std::string opening = read_opening(path);
  const auto opens_settings = [](std::string_view line) {
    const std::string_view key = trim(line.substr(0, line.find('=')));
    return key != line && (key == "version" || key == "base");
  };
  std::error_code ignored;
  const bool is_of_kind = kind == "models" ? std::filesystem::exists(path / "config.json", ignored) ||
                                                 opening.find(R"("model_type")") != std::string::npos
                                           : std::ranges::any_of(split(opening, '\n'), opens_settings);
  return is_of_kind ? std::optional(path.string()) : std::nullopt;
}

void replace_preset(std::string_view kind, std::string_view name, std::string text) {
  const Preset* const preset = lookup(kind, name);
  if (preset == nullptr) throw InputError("there is no preset {}/{}", kind, name);
  replacements()[preset] = std::move(text);
}

std::vector<std::string> preset_names(std::string_view kind) {
  std::vector<std::string> names;
  for (const Preset& preset : kPresets) {
    if (preset.kind == kind) names.emplace_back(preset.name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string preset_hint(std::string_view kind, std::string_view name) {
  const std::vector<std::string> names = preset_names(kind);
  const std::string hint = suggestion(name, names);
  return hint.empty() ? "; the presets are " + join(names) : hint;
}

Field with_base(const Field& table, std::string_view kind) {
  const Field base = table["base"];
  if (!base.present()) return table;
  const auto text = find_preset(kind, base.text());
  if (!text) base.refuse("there is no such preset" + preset_hint(kind, base.text()));
  Field merged = table.over(with_base(Field::parse_toml(*text, "preset " + base.text()), kind));
  merged["base"];  // a known key of the merged table too
  return merged;
}

LayeredToml parse_layered_toml(std::string_view kind, std::string_view text, const std::string& source) {
  const Field written = Field::parse_toml(text, source);
  require_version(written, kLayeredTomlVersion);
  const Field merged = with_base(written, kind);
  merged["version"];
  return {merged, printable(merged["name"].text(std::filesystem::path(source).stem().string())), std::string(text)};
}

LayeredToml load_layered_toml(std::string_view kind, std::string_view noun, const std::string& argument) {
  if (const auto preset = find_preset(kind, argument))
    return {parse_layered_toml(kind, *preset, "preset " + argument).fields, to_lower(argument)};
  std::error_code ignored;
  if (!std::filesystem::exists(argument, ignored) || std::filesystem::is_directory(argument, ignored))
    throw InputError("{} {}: no such file or preset{}", noun, quote(argument), preset_hint(kind, argument));
  return parse_layered_toml(kind, read_text(argument), argument);
}

}  // namespace caravan
