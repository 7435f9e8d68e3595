#pragma once

#include "cli/command.h"

namespace caravan::cli {

/// Parses the command line, runs the command that it names, and turns an error into a message and an exit code.
int run_program(const Program& program, int argc, const char* const* argv);

}  // namespace caravan::cli
