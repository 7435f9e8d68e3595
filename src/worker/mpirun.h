#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace caravan::worker {

/// Runs this program with `words` as `ranks` processes on this machine, and waits for them. The job ends if this
/// process does.
ExitCode run_under_mpirun(const std::string& mpirun, int ranks, const std::vector<std::string>& words);

/// In a rank that `run_under_mpirun` started, restores the words that it was given. Others are left as they are.
void unescape_words(std::span<char*> words);

}  // namespace caravan::worker
