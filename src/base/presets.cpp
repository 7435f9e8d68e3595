#include "base/presets.h"

#include <algorithm>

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

}  // namespace

std::optional<std::string_view> find_preset(std::string_view kind, std::string_view name) {
  const std::string wanted = to_lower(name);
  for (const Preset& preset : kPresets) {
    if (preset.kind == kind && preset.name == wanted) return preset.text;
  }
  return std::nullopt;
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

}  // namespace caravan
