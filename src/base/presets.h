#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fields.h"

namespace caravan {

// The files of presets/, compiled in. `kind` is the folder, such as "models" or "clusters".

/// Letter case does not matter.
std::optional<std::string_view> find_preset(std::string_view kind, std::string_view name);
std::vector<std::string> preset_names(std::string_view kind);

/// For the end of an error message: the nearest preset to `name`, or else all of them.
std::string preset_hint(std::string_view kind, std::string_view name);

/// To the loaders a preset's name always means the preset. This gives the path to use instead, if `name` is a preset's
/// and `folder` holds a user's own file of that name and kind. Any other file of that name is there by accident.
std::optional<std::string> own_version(std::string_view kind, const std::string& name, const std::string& folder = ".");

/// Gives a preset another text from now on, so that a fit can try out constants.
void replace_preset(std::string_view kind, std::string_view name, std::string text);

/// Lays a table over the preset that its `base` names, and that one over its own base in turn.
Field with_base(const Field& table, std::string_view kind);

/// The version of cluster files and framework profiles.
inline constexpr int kLayeredTomlVersion = 1;

struct LayeredToml {
  Field fields;
  /// Its own `name`, or else the file's or the preset's.
  std::string name;
  /// As the user wrote it; nothing for a preset.
  std::optional<std::string> own_text;
};

/// Checks the version of a TOML text, and lays it over its base.
LayeredToml parse_layered_toml(std::string_view kind, std::string_view text, const std::string& source);

/// `argument` is a preset or else a file; `noun` is what an error calls it.
LayeredToml load_layered_toml(std::string_view kind, std::string_view noun, const std::string& argument);

}  // namespace caravan
