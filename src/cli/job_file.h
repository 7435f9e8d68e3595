#pragma once

#include <string>

#include "cli/command.h"

// A TOML file in place of flags. docs/scripting.md describes the format.
namespace caravan::cli {

/// What the file gives `command`, less what `typed` settles. The keys meant for other commands are checked too.
Values read_job_file(const std::string& path, const Program& program, const Command& command, const Values& typed);

}  // namespace caravan::cli
