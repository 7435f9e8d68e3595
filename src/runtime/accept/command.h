#pragma once

#include "accept/command.h"

namespace caravan::accept {

/// Measures the ranks of this job and judges them. Rank 0 prints the answer.
ExitCode run_live(const Request& request);

}  // namespace caravan::accept
