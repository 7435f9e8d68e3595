#pragma once

#include "cli/command.h"

namespace caravan::cli {

Program all_commands();

// These are about the program itself, and so lie in this folder.
Command install_trainer_command();
Command presets_command();
Command completion_command();

}  // namespace caravan::cli
