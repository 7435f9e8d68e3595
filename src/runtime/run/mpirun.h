#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace caravan::run {

/// What the ranks of `run_under_mpirun` exit with after a failure that they have explained, and would meet again.
inline constexpr ExitCode kFailedForGood{4};

/// Runs this program with `words` as `ranks` processes on this machine, and waits for them. The job ends if this
/// process does. If it breaks down it is started again, `restarts` times at most.
ExitCode run_under_mpirun(const std::string& mpirun, int ranks, std::vector<std::string> words, int restarts);

/// In a rank that `run_under_mpirun` started, restores the words that it was given. Others are left as they are.
void unescape_words(std::span<char*> words);

}  // namespace caravan::run
