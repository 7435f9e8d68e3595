#pragma once

#include "launch/architecture.h"
#include "launch/megatron/flags.h"

namespace caravan::launch::megatron {

/// Returns whether the all-to-all overlaps.
bool add_run(const Export& planned, const Architecture& architecture, Flags& flags, std::vector<std::string>& notes);

}  // namespace caravan::launch::megatron
