#pragma once

#include "launch/reading.h"

namespace caravan::launch::torchtitan {

/// A config module or a job file. Nothing for any other text.
std::optional<StatedLaunch> read(const LaunchText& launch);

}  // namespace caravan::launch::torchtitan
