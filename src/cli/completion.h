#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/command.h"

namespace caravan::cli {

/// The word that the shells' scripts call the program with. It is no part of the interface.
inline constexpr std::string_view kCompletionRequest = "--complete";

/// What the last of `words`, which may be empty, could become. Files are left to the shell.
std::vector<std::string> completions(const Program& program, std::span<const std::string> words);

}  // namespace caravan::cli
