#include "runtime/run/signals.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>

#include "base/interruption.h"

namespace caravan::run {
namespace {

constexpr unsigned kSecondsToCleanUp = 30;
constexpr const char* kSupervisorVariable = "CARAVAN_SUPERVISOR";
/// What a rank sends in place of its number once it takes requests to stop.
constexpr int kStoppable = -1;

std::atomic<pid_t> supervised = 0;
std::atomic<int> interruption = 0;
std::atomic<bool> takes_requests = false;
std::atomic<bool> asked_to_stop = false;
/// By the steady clock, in nanoseconds.
std::atomic<std::int64_t> first_ctrl_c = 0;
/// The supervised ranks' processes, by rank.
std::array<std::atomic<pid_t>, 1024> ranks;
std::atomic<pid_t> stoppable_rank = 0;

/// A signal that the caller had ignored, as a shell does for a background job, stays ignored.
void handle(int signal, void (*handler)(int)) {
  if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
}

void pass_on(int signal) {
  if (const pid_t child = supervised; child != 0) kill(child, signal);
}

void die_interrupted(int signal) { die_of(signal, "caravan: the run was interrupted\n"); }

/// `timeout` and some wrappers deliver one interruption twice.
bool is_second_ctrl_c() {
  constexpr std::int64_t kEchoNanoseconds = 20'000'000;
  const std::int64_t now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (std::int64_t first = 0; !first_ctrl_c.compare_exchange_strong(first, now)) return now - first > kEchoNanoseconds;
  constexpr std::string_view kNote = "caravan: stopping after this step; another Ctrl-C ends the run at once\n";
  erase_progress();
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNote.data(), kNote.size());
  return false;
}

void on_interruption(int signal) {
  const pid_t stoppable = stoppable_rank;
  if ((takes_requests || stoppable != 0) && !(signal == SIGINT && is_second_ctrl_c())) {
    asked_to_stop = true;
    // mpirun would give its ranks a second to live, so the request goes past it. One rank tells the others.
    if (stoppable != 0) kill(stoppable, SIGUSR1);
    return;
  }
  if (interruption.exchange(signal) != 0) return;  // a second signal would make mpirun skip its cleaning up
  if (supervised == 0) return die_interrupted(signal);
  pass_on(SIGTERM);
  // They would take the SIGTERM that mpirun hands on as a request to save first.
  for (const pid_t rank : ranks) {
    if (rank != 0) kill(rank, SIGKILL);
  }
  std::signal(SIGALRM, [](int) { pass_on(SIGKILL); });
  alarm(kSecondsToCleanUp);
}

void on_suspension(int signal) {
  pass_on(signal);
  std::raise(SIGSTOP);
  pass_on(SIGCONT);
}

void on_introduction(int /*signal*/, siginfo_t* sender, void* /*context*/) {
  const int rank = sender->si_value.sival_int;
  if (rank == kStoppable) stoppable_rank = sender->si_pid;
  if (rank >= 0 && rank < std::ssize(ranks)) ranks[rank] = sender->si_pid;
}

/// The lowest rank that is gone, unless all are.
std::optional<int> missing_rank() {
  std::optional<int> missing;
  int alive = 0;
  int known = 0;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank] == 0) continue;
    ++known;
    if (kill(ranks[rank], 0) == 0) {
      ++alive;
    } else if (!missing) {
      missing = rank;
    }
  }
  return alive > 0 || known == 1 ? missing : std::nullopt;
}

}  // namespace

void report_interruptions() {
  for (const int signal : {SIGINT, SIGHUP, SIGTERM, SIGUSR1}) handle(signal, on_interruption);
}

void catch_stop_requests() {
  takes_requests = true;
  report_interruptions();
  std::signal(SIGUSR1, on_interruption);
  introduce_rank(kStoppable);
}

bool stop_requested() { return asked_to_stop; }

void die_if_interrupted() {
  if (first_ctrl_c != 0) die_of(SIGINT, "");
}

void outlive_closed_pipes() { std::signal(SIGPIPE, SIG_IGN); }

bool is_supervised() { return std::getenv(kSupervisorVariable) != nullptr; }

bool introduce_rank(int rank) {
  const char* const supervisor = std::getenv(kSupervisorVariable);
  const auto process = static_cast<pid_t>(supervisor == nullptr ? 0 : std::strtol(supervisor, nullptr, 10));
  return process > 1 && sigqueue(process, SIGRTMIN, {.sival_int = rank}) == 0;
}

void name_supervisor(pid_t supervisor) {
  setenv(kSupervisorVariable, std::to_string(supervisor).c_str(), /*replace=*/1);
}

void expect_ranks() {
  for (std::atomic<pid_t>& rank : ranks) rank = 0;
  struct sigaction action {};
  action.sa_sigaction = on_introduction;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGRTMIN, &action, nullptr);
}

JobExit supervise(pid_t child, const std::function<void()>& pause) {
  supervised = child;
  handle(SIGTSTP, on_suspension);
  JobExit ending;
  while (waitpid(child, &ending.status, WNOHANG) == 0) {
    if (!ending.first_gone) ending.first_gone = missing_rank();
    pause();
  }
  supervised = 0;
  ending.had_started = stoppable_rank.exchange(0) != 0;
  if (interruption != 0) die_interrupted(interruption);
  ending.asked_to_stop = asked_to_stop;
  return ending;
}

}  // namespace caravan::run
