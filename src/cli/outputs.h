#pragma once

#include <optional>
#include <string>

#include "cli/command.h"

namespace caravan::cli {

/// The one rule for the files that flags name as outputs, applied before any command runs. An output must be writable,
/// and differ from every input and every other output, however its path is spelt or linked. Nor does it replace a file
/// that Caravan did not write, if that may be an input or a slip; docs/scripting.md has the cases.
///
/// An input is `job_file`, or the value of any other option that the help calls a path.
void check_outputs(const Command& command, const Arguments& arguments, const std::optional<std::string>& job_file);

}  // namespace caravan::cli
