#include "tune/trial.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/line_reader.h"
#include "diagnose/measurement.h"
#include "launch/target.h"
#include "plan/plan_file.h"

namespace caravan::tune {
namespace {

namespace fs = std::filesystem;
using launch::bash_text;

std::string script_for_here(const Request& request, const launch::Target& target, const launch::Export& planned,
                            const launch::JobStep& step) {
  const bool needs_ranks = target.name == launch::kOwnTrainer && !request.launcher;
  return fmt::format(
      "exec 9>\"$files/running\" >\"$files/output.log\" 2>&1\nflock 9 || true\nsay() {{ echo \"$*\" >&2; }}\n{}exec {} "
      "{}{}\n",
      step.preparation, request.launcher.value_or(""), step.command,
      needs_ranks ? fmt::format(" --ranks {}", planned.job.gpus) : "");
}

// In the name of a job's output, a percent sign starts a pattern.
constexpr std::string_view kSubmit =
    R"sh(id=$(CARAVAN_JOB_FILES=$files sbatch --parsable --no-requeue --output="${files//%/%%}/output.log" "$files/job.sh" "$@")
echo "$id" >"$files/job-id"
)sh";

struct Output {
  bool ran_out_of_memory = false;
  bool ran_out_of_time = false;
  /// The first line that names an error, or else the last.
  std::string cause;
};

Output scan_output(const std::string& path, cluster::DeviceKind kind) {
  Output output;
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return output;
  bool has_error = false;
  LineReader reader(path);
  while (const auto line = reader.next()) {
    const auto has = [&](std::string_view words) { return line->find(words) != std::string_view::npos; };
    const bool host_is_full = has("bad_alloc") || has("can't allocate memory") || has("oom-kill") || has("oom_kill");
    output.ran_out_of_memory |= kind == cluster::DeviceKind::Gpu ? importers::says_gpu_is_full(*line) : host_is_full;
    output.ran_out_of_time |= has("caravan job: the time limit is near");
    if (has_error || trim(*line).empty() || has("caravan job:")) continue;
    has_error = has("Error:") || has("error:");
    constexpr std::size_t kLongest = 300;
    output.cause = printable(trim(*line).substr(0, kLongest));
  }
  return output;
}

std::optional<importers::TrainingLog> read_steps(const std::string& path) {
  try {
    return importers::read_training_log(path);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

TrialFolder::TrialFolder(const fs::path& out, int number)
    : path_(fs::absolute(out / fmt::format("trial-{}", number)).lexically_normal()) {}

void TrialFolder::write(const Request& request, const model::Config& config, const estimate::Problem& problem,
                        const estimate::Plan& plan, Seconds limit) const {
  const launch::Target& target = *launch::target_of(problem.software.framework);
  launch::Submission submission = request.queue;
  submission.framework = target.name;
  submission.job_name = "caravan-" + path_.filename().string();
  // The job is told to stop at the limit, and Slurm ends it a little later.
  submission.warning = Seconds(30);
  submission.time = std::max(Seconds(60), limit + *submission.warning);
  submission.requeues = submission.restarts = 0;
  submission.plan_text = plan::plan_file_text(config, problem, plan);
  submission.program = fs::read_symlink("/proc/self/exe");
  submission.trial = {path_, request.steps, request.data, request.arguments.value_or("")};
  const launch::Export planned{target.name, config, problem, plan, submission};

  std::string script = fmt::format("#!/usr/bin/env bash\n{}set -euo pipefail\ncd {}\nfiles={}\n", planned.heading(),
                                   bash_text(fs::current_path().string()), bash_text(path_.string()));
  std::vector<std::pair<std::string, std::string>> files;
  if (request.slurm) {
    files = {{"job.sh", make_launch(launch::slurm_target(), planned).text}};
    script += kSubmit;
  } else {
    const launch::JobStep step = make_step(target, planned);
    files = step.files;
    script += script_for_here(request, target, planned, step);
  }
  remove();
  fs::create_directories(path_);
  for (const auto& [name, text] : files) write_text(path_ / name, text);
  write_text(path_ / "limits.json", Json::object({{"steps", request.steps}, {"time_s", limit}}).on_one_line());
  write_text(this->script(), script);
  write_text(plan_file(), submission.plan_text);
}

void TrialFolder::give_way() const {
  std::error_code failed;
  const fs::file_time_type written = fs::last_write_time(plan_file(), failed);
  const auto is_later = [&](const fs::directory_entry& entry) {
    std::error_code ignored;
    return entry.last_write_time(ignored) > written;
  };
  if (failed || std::ranges::none_of(fs::directory_iterator(path_), is_later)) return remove();
  fs::path aside = path_;
  while (fs::exists(aside)) aside += ".changed";
  fs::rename(path_, aside);
  complain(fmt::format("{} was changed but has not run, and is now {}", path_.string(), aside.string()));
}

Result TrialFolder::read(const estimate::Problem& problem, bool was_stopped) const {
  constexpr int kFewestSteps = 3;
  const Field limits = Field::parse_json(read_text(path_ / "limits.json"), path_ / "limits.json");
  const double steps = limits["steps"].number(1, 1e9);
  const Seconds limit(limits["time_s"].number(0, 1e12));
  const Output printed = scan_output(output(), problem.cluster.accelerator.kind);
  std::error_code ignored;
  const fs::path metrics = path_ / "run/metrics.jsonl";
  const auto log = read_steps(fs::exists(metrics, ignored) ? metrics.string() : output());
  for (const char* const saved : {"run/final", "run/tokens", "run/checkpoints"}) fs::remove_all(path_ / saved, ignored);

  const auto done = static_cast<double>(log ? log->steps.size() : 0);
  const auto measured = done >= kFewestSteps ? diagnose::measure(*log, problem.job) : std::nullopt;
  // One that was stopped counts if it was merely slow.
  const bool was_slow = measured && (was_stopped || printed.ran_out_of_time) && done * measured->step_time > limit / 3;
  if (measured && (done >= steps || was_slow))
    return {Status::Ran, {measured->step_time, measured->peak_allocated, measured->peak_reserved, false}};
  if (printed.ran_out_of_memory) return {Status::OutOfMemory, {.oom = true}};
  return {was_stopped || printed.ran_out_of_time ? Status::Hung : Status::Crashed, {}, printed.cause};
}

bool TrialFolder::is_running() const {
  const int descriptor = open((path_ / "running").c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool is_held = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return is_held;
}

bool TrialFolder::was_run_by_hand() const { return fs::exists(output()) && !fs::exists(path_ / "claimed"); }

void TrialFolder::claim() const { write_text(path_ / "claimed", ""); }

void TrialFolder::remove() const { fs::remove_all(path_); }

}  // namespace caravan::tune
