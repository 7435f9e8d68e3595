#pragma once

#include "launch/reading.h"

namespace caravan::launch::torchtitan {

/// The keys of a TOML job file, as in torchtitan 0.2.
std::vector<Argument> job_file_arguments(const estimate::Problem& problem, const estimate::Plan& plan);

}  // namespace caravan::launch::torchtitan
