#pragma once

#include "cli/command.h"

namespace caravan::cli {

Command install_trainer_command();

}  // namespace caravan::cli
