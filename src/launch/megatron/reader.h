#pragma once

#include <optional>

#include "launch/reading.h"

namespace caravan::launch {

/// Nothing for a file that is no launch of Megatron-LM.
std::optional<StatedLaunch> read_megatron(const LaunchText& launch);

}  // namespace caravan::launch
