#include "worker/signals.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>

namespace caravan::worker {
namespace {

constexpr unsigned kSecondsToCleanUp = 30;

std::atomic<pid_t> supervised = 0;
std::atomic<int> interruption = 0;

/// A signal that the caller had ignored, as a shell does for a background job, stays ignored.
void handle(int signal, void (*handler)(int)) {
  if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
}

void pass_on(int signal) {
  if (const pid_t child = supervised; child != 0) kill(child, signal);
}

/// Dying of the signal, rather than exiting, is what stops a shell's loop.
void die_of(int signal) {
  constexpr std::string_view kMessage = "caravan: the run was interrupted\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_interruption(int signal) {
  if (interruption.exchange(signal) != 0) return;  // a second signal would make mpirun skip its cleaning up
  if (supervised == 0) return die_of(signal);
  pass_on(SIGTERM);
  std::signal(SIGALRM, [](int) { pass_on(SIGKILL); });
  alarm(kSecondsToCleanUp);
}

void on_suspension(int signal) {
  pass_on(signal);
  std::raise(SIGSTOP);
  pass_on(SIGCONT);
}

}  // namespace

void report_interruptions() {
  for (const int signal : {SIGINT, SIGTERM}) handle(signal, on_interruption);
}

int supervise(pid_t child) {
  supervised = child;
  handle(SIGTSTP, on_suspension);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  supervised = 0;
  if (interruption != 0) die_of(interruption);
  return status;
}

}  // namespace caravan::worker
