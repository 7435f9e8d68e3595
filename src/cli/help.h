#pragma once

#include <string>

#include "cli/command.h"

namespace caravan::cli {

/// Every command under its section's title. `styled` sets titles in bold.
std::string program_help(const Program& program, bool styled);

std::string command_help(const Command& command, bool styled);

}  // namespace caravan::cli
