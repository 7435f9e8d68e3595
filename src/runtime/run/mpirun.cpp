#include "runtime/run/mpirun.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/console.h"
#include "runtime/run/signals.h"

namespace caravan::run {
namespace {

/// Given as variables, which other MPIs ignore and which yield to the user's own.
constexpr std::pair<const char*, const char*> kOpenMpiSettings[] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    // More ranks than cores are allowed, and ranks with several threads must not be pinned to one core.
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"PRTE_MCA_hwloc_default_binding_policy", "none"},
    // One machine needs only shared memory, and no ssh.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "^tcp,openib,ofi,uct,usnic"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
    {"OMPI_MCA_plm_rsh_agent", "false"},
    // Each failure has its own message, which Open MPI's banners would bury.
    {"OMPI_MCA_orte_execute_quiet", "1"},
};

/// mpirun takes words such as ":" and "--mca" for its own wherever they stand, so each word travels behind this.
constexpr char kEscape = '+';

/// Carries mpirun's output to this process's own. mpirun ends its job when it cannot write, as after `| head`.
class Relay {
 public:
  Relay() {
    for (Pipe& pipe : pipes_) {
      if (pipe2(pipe.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", std::strerror(errno));
    }
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    for (const Pipe& pipe : pipes_) std::ranges::for_each(pipe, close);
  }

  void connect_child() const {
    for (std::size_t i = 0; i < pipes_.size(); ++i) dup2(pipes_[i][1], kOutputs[i]);
  }

  /// Returns whether anything came in that time.
  bool carry(int milliseconds) const {
    std::array<pollfd, 2> ends{{{pipes_[0][0], POLLIN, 0}, {pipes_[1][0], POLLIN, 0}}};
    if (poll(ends.data(), ends.size(), milliseconds) <= 0) return false;
    std::array<char, 1U << 16U> buffer{};
    for (std::size_t i = 0; i < ends.size(); ++i) {
      const ssize_t size = ends[i].revents != 0 ? read(ends[i].fd, buffer.data(), buffer.size()) : 0;
      for (ssize_t done = 0, more = 0; done < size && more >= 0; done += more)
        more = write(kOutputs[i], &buffer[done], size - done);
    }
    return true;
  }

 private:
  using Pipe = std::array<int, 2>;
  static constexpr std::array kOutputs{STDERR_FILENO, STDOUT_FILENO};

  std::array<Pipe, 2> pipes_{};
};

/// Keeps the terminal's signals from reaching mpirun a second time, beside those that its parent passes on.
void leave_the_foreground() {
  setpgid(0, 0);
  // Using the terminal from the background would suspend it.
  std::signal(SIGTTOU, SIG_IGN);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
}

[[noreturn]] void become_mpirun(const std::vector<std::string>& command, pid_t parent) {
  leave_the_foreground();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) std::_Exit(1);
  name_supervisor(parent);
  for (const auto& [name, value] : kOpenMpiSettings) setenv(name, value, /*replace=*/0);
  std::vector<const char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  execv(argv[0], const_cast<char* const*>(argv.data()));
  complain(fmt::format("cannot start {}: {}", command[0], std::strerror(errno)));
  std::_Exit(1);
}

JobExit run_once(const std::string& mpirun, int ranks, const std::vector<std::string>& words) {
  std::vector<std::string> command{mpirun, "-n", std::to_string(ranks),
                                   std::filesystem::read_symlink("/proc/self/exe")};
  for (const std::string& word : words) command.push_back(kEscape + word);
  const pid_t parent = getpid();
  expect_ranks();
  const Relay relay;
  const pid_t child = fork();
  if (child < 0) throw RunError("cannot start {}: {}", mpirun, std::strerror(errno));
  if (child == 0) {
    relay.connect_child();
    become_mpirun(command, parent);
  }
  const JobExit ending = supervise(child, [&] { relay.carry(10); });
  while (relay.carry(0)) {
  }
  return ending;
}

/// Empty if the ranks ended the job by themselves.
std::string breakdown_of(const JobExit& ending) {
  if (WIFSIGNALED(ending.status))
    return fmt::format("the job ended because mpirun was killed by signal {}", WTERMSIG(ending.status));
  const auto code = static_cast<ExitCode>(WEXITSTATUS(ending.status));
  // Open MPI's own faults end with this code too, and it was told to be quiet.
  if (code == ExitCode::Failed) return "the job failed; if no cause is shown, set OMPI_MCA_orte_execute_quiet=0";
  if (code <= kFailedForGood || code == ExitCode::Stopped) return "";
  const std::string rank = ending.first_gone ? fmt::format("rank {}", *ending.first_gone) : "a rank";
  const int signal = static_cast<int>(code) - 128;
  if (signal <= 0) return fmt::format("the job ended because {} exited with status {}", rank, static_cast<int>(code));
  return fmt::format("the job ended because {} died of signal {} ({}){}", rank, signal, strsignal(signal),
                     signal == SIGKILL ? ", which is also how the system ends a process when memory runs out" : "");
}

}  // namespace

void unescape_words(std::span<char*> words) {
  if (!std::ranges::all_of(words, [](const char* word) { return word[0] == kEscape; })) return;
  for (char*& word : words) ++word;
}

ExitCode run_under_mpirun(const std::string& mpirun, int ranks, std::vector<std::string> words, int restarts) {
  for (int attempt = 0;; ++attempt) {
    const JobExit ending = run_once(mpirun, ranks, words);
    const std::string breakdown = breakdown_of(ending);
    const auto code = static_cast<ExitCode>(WEXITSTATUS(ending.status));
    if (breakdown.empty()) return code == kFailedForGood ? ExitCode::Failed : code;
    if (attempt == restarts || ending.asked_to_stop) throw RunError("{}", breakdown);
    complain(fmt::format("{}. Restart {} of {}", breakdown, attempt + 1, restarts));
    // Once training has begun, the folder holds this run's own checkpoints.
    if (ending.had_started) std::erase(words, "--fresh");
  }
}

}  // namespace caravan::run
