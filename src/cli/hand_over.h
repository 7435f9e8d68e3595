#pragma once

#include <string>
#include <vector>

namespace caravan::cli {

/// Replaces this process with the worker, so that ranks started by mpirun or srun stay those processes.
[[noreturn]] void hand_over(const std::vector<std::string>& words);

}  // namespace caravan::cli
