#pragma once

#include "tune/report.h"
#include "tune/request.h"

// `caravan tune`.
namespace caravan::tune {

/// It says what it is about to spend, and how each trial went, on standard error.
ExitCode run_tune(const Request& request);

}  // namespace caravan::tune
