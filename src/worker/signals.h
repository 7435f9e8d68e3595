#pragma once

#include <sys/types.h>

namespace caravan::worker {

/// From now on SIGINT and SIGTERM say that the run was interrupted, before they end the process as usual.
void report_interruptions();

/// Waits for `child`, which has a process group of its own, and returns its status. Meanwhile it is suspended and
/// resumed with this process, and an interruption ends it first, with time to clean up.
int supervise(pid_t child);

}  // namespace caravan::worker
