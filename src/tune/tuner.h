#pragma once

#include "tune/report.h"
#include "tune/request.h"

namespace caravan::tune {

/// Picks, runs and records trials until they or the gain run out. `problem` has no lessons, and a framework whose
/// runner has trials.
Tuning tune(Request request, const model::Config& config, const estimate::Problem& problem);

}  // namespace caravan::tune
