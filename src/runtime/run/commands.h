#pragma once

#include "cli/command.h"

namespace caravan::run {
ExitCode run_checkpoint_verify(const cli::Arguments& arguments);
ExitCode run_train(const cli::Arguments& arguments);
}  // namespace caravan::run
