#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan {

// The files of presets/, compiled in. `kind` is the folder: "models", "clusters", "accelerators" or "frameworks".

/// Letter case does not matter.
std::optional<std::string_view> find_preset(std::string_view kind, std::string_view name);
std::vector<std::string> preset_names(std::string_view kind);

/// For the end of an error message: the nearest preset to `name`, or else all of them.
std::string preset_hint(std::string_view kind, std::string_view name);

}  // namespace caravan
