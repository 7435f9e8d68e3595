#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

namespace caravan::run {

/// From now on SIGINT, SIGHUP, SIGTERM and SIGUSR1 say that the run was interrupted, before they end the process as
/// usual.
void report_interruptions();

/// From now on they only ask this rank to stop, except for a second SIGINT. The process that supervises it then passes
/// them on as that.
void catch_stop_requests();
bool stop_requested();
/// If it was Ctrl-C that asked, dies of it, since that is what stops a shell's loop.
void die_if_interrupted();

/// From now on a write to a pipe that nobody reads fails, and does not end the process.
void outlive_closed_pipes();

bool is_supervised();
/// Tells the process that supervises this one, if there is one, which rank it is. Returns whether there is one.
bool introduce_rank(int rank);
/// In a child that is about to become a launcher: lets its ranks find their supervisor.
void name_supervisor(pid_t supervisor);
/// Before that child is made.
void expect_ranks();

struct JobExit {
  int status = 0;
  /// The rank that was gone first, if one was before the others.
  std::optional<int> first_gone;
  /// The ranks had come as far as taking requests to stop.
  bool had_started = false;
  bool asked_to_stop = false;
};

/// Waits for `child`, which has a process group of its own. Meanwhile it is suspended and resumed with this process,
/// and an interruption ends it first, with time to clean up. `pause` returns within some milliseconds.
JobExit supervise(pid_t child, const std::function<void()>& pause);

}  // namespace caravan::run
