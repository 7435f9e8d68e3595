#pragma once

#include "cli/command.h"

namespace caravan::cli {

/// The commands of `caravan`, as its help lists them.
Program all_commands();

/// Parses the command line, runs the command that it names, and turns an error into a message and an exit code.
int run_program(const Program& program, int argc, const char* const* argv);

}  // namespace caravan::cli
