#include "tune/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

#include "base/console.h"
#include "base/error.h"
#include "base/files.h"
#include "base/interruption.h"
#include "base/spelling.h"
#include "base/stopwatch.h"
#include "base/subprocess.h"
#include "base/text.h"

namespace caravan::tune {
namespace {

volatile std::sig_atomic_t caught = 0;

/// While it lives, the signals that would end the program are only noted.
class Interrupts {
 public:
  Interrupts() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      before_[i] = std::signal(kSignals[i], [](int signal) { caught = signal; });
      if (before_[i] == SIG_IGN) static_cast<void>(std::signal(kSignals[i], SIG_IGN));
    }
  }
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) static_cast<void>(std::signal(kSignals[i], before_[i]));
    if (caught != 0) die_of(caught, "caravan: interrupted; the same command goes on from the trials that have ended\n");
  }

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};
  std::array<void (*)(int), kSignals.size()> before_{};
};

void pause_for(Seconds time) { std::this_thread::sleep_for(std::chrono::duration<double>(time.value())); }

/// In a session of its own, so that one signal reaches all that it starts. It is told to stop if this program is
/// killed.
pid_t start(const std::string& script) {
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  const pid_t child = fork();
  if (child < 0) throw RunError("cannot start {}: {}", quote(script), std::generic_category().message(errno));
  if (child > 0) return child;
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  execlp("bash", "bash", script.c_str(), nullptr);
  _exit(127);
}

/// Whether it ended within `limit`. It is not reaped, so its group's number stays its own.
template <typename Condition>
bool ends(pid_t child, Seconds limit, Condition gives_up) {
  for (const Stopwatch clock; clock.elapsed() < limit && !gives_up(); pause_for(Seconds(0.05))) {
    siginfo_t info{};
    if (waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0) return true;
  }
  return false;
}

/// Empty if Slurm has forgotten the job, and nothing if it does not answer.
std::optional<std::string> state_of(const std::string& job) {
  const Subprocess::Outcome answer =
      Subprocess{{"bash", "-c", R"(squeue --noheader --states=all --format=%T --jobs="$0" 2>&1)", job}}.run();
  if (answer.status == 0) return std::string(trim(answer.output));
  return answer.output.find("Invalid job id") != std::string::npos ? std::optional<std::string>("") : std::nullopt;
}

bool has_ended(const std::optional<std::string>& state) {
  return state && is_among(*state, {"", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL",
                                    "PREEMPTED", "BOOT_FAIL", "DEADLINE"});
}

/// sbatch adds the cluster's name after a semicolon.
std::string job_in(const std::string& id_file) {
  const std::string text = read_text(id_file);
  return std::string(trim(text.substr(0, text.find(';'))));
}

}  // namespace

bool is_in_queue(const std::string& id_file) { return !has_ended(state_of(job_in(id_file))); }

bool run_here(const std::string& script, Seconds limit) {
  // mpirun and torchrun have their ranks in other groups, and need time to stop them.
  constexpr Seconds kGrace{40};
  const Interrupts interrupts;
  const pid_t child = start(script);
  const bool ended = ends(child, limit, [] { return caught != 0; });
  if (!ended) {
    kill(-child, SIGTERM);
    kill(-child, SIGCONT);
    ends(child, kGrace, [] { return false; });
  }
  kill(-child, SIGKILL);
  waitpid(child, nullptr, 0);
  return ended;
}

std::string wait_for_job(const std::string& id_file) {
  constexpr Seconds kLongestPause{15};
  constexpr Seconds kLongestSilence{600};
  const std::string job = job_in(id_file);
  const Interrupts interrupts;
  Stopwatch silence;
  for (Seconds pause{0.5}; caught == 0; pause = std::min(kLongestPause, pause * 1.1)) {
    const std::optional<std::string> state = state_of(job);
    if (state) silence = {};
    if (silence.elapsed() > kLongestSilence)
      throw RunError("squeue does not answer for job {}; the same command will wait for it again", printable(job));
    if (has_ended(state)) return state.value();
    for (const Stopwatch clock; caught == 0 && clock.elapsed() < pause;) pause_for(Seconds(0.05));
  }
  const bool is_cancelled = Subprocess{{"scancel", job}}.run().status == 0;
  complain(
      fmt::format(fmt::runtime(is_cancelled ? "cancelled job {}" : "job {} could not be cancelled, and may still run"),
                  printable(job)));
  if (is_cancelled) std::filesystem::remove(id_file);
  return "CANCELLED";
}

}  // namespace caravan::tune
