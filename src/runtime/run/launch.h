#pragma once

#include <functional>

#include "base/console.h"
#include "run/ranks_request.h"
#include "runtime/comm/transport.h"

namespace caravan::run {

/// What one rank does, given its threads. An exception ends the whole job; an exit code must be the same on all ranks.
using RankBody = std::function<ExitCode(comm::Transport& transport, int threads)>;

/// Reads and checks all input for a job of `ranks` ranks, and returns the work.
using Prepare = std::function<RankBody(int ranks)>;

/// Joins the job of mpirun or srun if one started this process, and otherwise starts `--ranks` ranks on this machine.
/// Bad input is reported once, before any rank starts to work.
ExitCode launch(const RanksRequest& request, int default_ranks, const Prepare& prepare, int restarts = 0);

/// How many ranks the user's own mpirun or srun started; nothing if none did.
std::optional<int> ranks_of_outside_launcher();

/// Prints a line of progress on standard error.
void say(std::string_view line);

}  // namespace caravan::run
