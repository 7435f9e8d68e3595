#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/stopwatch.h"
#include "cluster/cluster_file.h"
#include "run/request.h"
#include "runtime/accept/checks.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/signals.h"
#include "runtime/train/checkpoint.h"

namespace caravan::accept {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr int kCheckpointEvery = 5;

std::vector<pid_t> children_of(pid_t process) {
  std::vector<pid_t> children;
  std::ifstream list(fmt::format("/proc/{0}/task/{0}/children", process));
  for (pid_t child = 0; list >> child;) children.push_back(child);
  return children;
}

/// Without one that is still being written.
Words whole_lines(const fs::path& path) {
  Words lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line) && !file.eof();) lines.push_back(line);
  return lines;
}

/// Without what would make a child take itself for a rank of this job.
Words environment_outside_the_job() {
  Words kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    constexpr std::string_view kOfTheJob[] = {"OMPI_", "PMI", "PRTE_", "ORTE_", "HYDRA_", "CARAVAN_SUPERVISOR="};
    const std::string_view variable(*entry);
    if (std::ranges::none_of(kOfTheJob, [&](std::string_view start) { return variable.starts_with(start); }))
      kept.emplace_back(variable);
  }
  return kept;
}

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// This program again, with other words. It ends with this object, or with this process.
class Child {
 public:
  Child(Words words, fs::path log, Seconds timeout) : log_(std::move(log)), timeout_(timeout) {
    words.insert(words.begin(), fs::read_symlink("/proc/self/exe"));
    Words environment = environment_outside_the_job();
    const std::vector<char*> argv = pointers_to(words);
    const std::vector<char*> envp = pointers_to(environment);
    process_ = fork();
    if (process_ < 0) throw RunError("cannot start a job: {}", std::strerror(errno));
    if (process_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int output = open(log_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    std::signal(SIGINT, SIG_DFL);
    execve(argv[0], argv.data(), envp.data());
    _exit(1);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (process_ == 0) return;
    // The first asks for a save, which a frozen job would never finish.
    kill(process_, SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    kill(process_, SIGINT);
    waitpid(process_, nullptr, 0);
  }

  /// Its mpirun; 0 if it has none just now.
  pid_t launcher() const {
    const std::vector<pid_t> children = children_of(process_);
    return children.empty() ? 0 : children.front();
  }

  /// Throws if the child ends first, or the time is up.
  void wait_until(std::string_view goal, const std::function<bool()>& reached) {
    while (!reached()) {
      if (waitpid(process_, nullptr, WNOHANG) != 0) {
        process_ = 0;
        const Words lines = whole_lines(log_);
        throw RunError("the job ended before it had {}: {}", goal, lines.empty() ? "it said nothing" : lines.back());
      }
      if (age_.elapsed() > timeout_) throw RunError("the job had not {} after {}", goal, to_string(timeout_));
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

 private:
  fs::path log_;
  Seconds timeout_;
  Stopwatch age_;
  pid_t process_ = 0;
};

Words job_words(const train::Backend& backend, int threads, const cluster::Cluster& cluster, const fs::path& folder) {
  const int ranks = backend.transport().size();
  write_text(folder / "cluster.toml", to_toml(cluster));
  const bool on_cpu = backend.device().is_cpu();
  using Train = run::TrainSettings;
  run::TrainRequest request;
  request.set(&Train::model, "tiny-moe")
      .set(&Train::data, {write_sample_text(folder, std::size_t{4096} * ranks)})
      .set(&Train::out, folder / "out")
      .set(&Train::cluster, folder / "cluster.toml")
      .set(&Train::device, on_cpu ? run::Device::Cpu : run::Device::Cuda)
      .set(&Train::precision, on_cpu ? cluster::Precision::Fp32 : cluster::Precision::Bf16)
      .set(&Train::ranks, ranks)
      .set(&Train::threads, threads)
      .set(&Train::steps, 1'000'000)
      .set(&Train::seq, 128)
      .set(&Train::global_batch, 4 * ranks)
      .set(&Train::layout, layout::LayoutChoices().set(&layout::Layout::micro_batch, 4))
      .set(&Train::checkpoint_every, run::SaveInterval{.steps = kCheckpointEvery})
      .set(&Train::restarts, 1);
  Words words = Settings(request).given_words();
  words.insert(words.begin(), "train");
  return words;
}

/// The clock runs from the kill until the job has made a step that it had not made before.
void kill_and_time(Child& job, const std::string& out, Check& check) {
  const auto steps = [&] { return whole_lines(run::RunFolder::metrics_path(out)); };
  job.wait_until("saved a checkpoint", [&] {
    return !train::list_checkpoints(run::RunFolder::checkpoints_path(out)).empty() && !steps().empty();
  });
  const pid_t launcher = job.launcher();
  const std::vector<pid_t> ranks = children_of(launcher);
  if (ranks.empty() || kill(ranks.back(), SIGKILL) != 0) throw RunError("no rank of the job could be found to kill");

  const Stopwatch stopwatch;
  check.status = Status::Fail;
  job.wait_until("noticed the dead rank", [&] { return job.launcher() != launcher; });
  const Seconds noticed = stopwatch.elapsed();
  const Words before = steps();
  const int saved = train::step_of(train::list_checkpoints(run::RunFolder::checkpoints_path(out)).at(0));
  job.wait_until("recovered", [&] { return steps().size() > before.size(); });
  const Seconds recovered = stopwatch.elapsed();
  // A line holds its step's time, so one that was made again differs.
  if (steps().at(saved - 1) != before.at(saved - 1))
    throw RunError("the job went on, but not from its checkpoint of step {}", saved);
  check.status = Status::Pass;
  check.measured = recovered.value();
  check.detail = fmt::format("a rank was killed after step {}; the job stopped in {}, and went on from step {}",
                             before.size(), to_string(noticed), saved);
}

/// Empty if this process can start a job.
std::string obstacle([[maybe_unused]] const comm::Transport& transport) {
#ifdef CARAVAN_WITH_MPI
  if (transport.size() == 1 || run::introduce_rank(transport.rank().value())) return "";
  return "it cannot start a job of its own inside mpirun or srun; run it on one node with --ranks";
#else
  return "it needs a build with MPI, whose ranks are processes";
#endif
}

}  // namespace

Check run_drill(train::Backend& backend, int threads, const cluster::Cluster& cluster, Seconds timeout) {
  Check check{.layer = Layer::Training, .name = "recovery_time", .unit = Unit::Time};
  if (backend.transport().rank() != Rank(0)) return check;
  check.detail = obstacle(backend.transport());
  if (!check.detail.empty()) return check;
  try {
    const ScratchFolder folder;
    // The other ranks wait for this one, and must not give up first.
    Child job(job_words(backend, threads, cluster, folder.path()), folder.path() / "log", timeout / 2);
    kill_and_time(job, folder.path() / "out", check);
  } catch (const RunError& error) {
    check.detail = error.what();
  }
  return check;
}

}  // namespace caravan::accept
