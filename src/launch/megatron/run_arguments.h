#pragma once

#include <vector>

#include "launch/target.h"

namespace caravan::launch::megatron {

/// Those of the layout and of the software, which must be settled.
std::vector<Argument> run_arguments(const estimate::Problem& problem, const estimate::Plan& plan);

}  // namespace caravan::launch::megatron
