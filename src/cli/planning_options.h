#pragma once

#include <vector>

#include "cli/options.h"

// What `plan` reads beyond the options that other commands share.
namespace caravan::cli {

/// The values of flags that were typed inside one argument. `noun` is what an error calls such flags.
std::map<std::string, std::string> parse_flags(const std::string& text, const std::vector<Option>& options,
                                               std::string_view noun);

}  // namespace caravan::cli
