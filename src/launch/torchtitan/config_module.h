#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launch/torchtitan/options.h"

namespace caravan::launch::torchtitan {

/// The config itself, as an option.
inline constexpr std::string_view kWholeConfig = "config";

/// What a module's config function returns: `plan`, or else the last that needs no arguments. It is worked out from
/// the text, through the module's other functions. An attribute that a loop sets on each of some things is
/// "each.NAME". Nothing for a text that does not import torchtitan.
std::optional<Options> read_config_module(const std::string& path, std::string_view text);

}  // namespace caravan::launch::torchtitan
