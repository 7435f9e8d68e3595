#pragma once

#include "launch/architecture.h"
#include "launch/megatron/flags.h"

namespace caravan::launch::megatron {

void add_model(const Export& planned, const Architecture& architecture, Flags& flags);

}  // namespace caravan::launch::megatron
