#pragma once

#include <filesystem>

#include "learn/runs_table.h"
#include "model/config.h"
#include "tune/request.h"

// One trial's folder: its plan, its launch, and the log that it leaves.
namespace caravan::tune {

enum class Status { Ran, OutOfMemory, Crashed, Hung, Planned };
constexpr auto names(Status /*tag*/) {
  return std::to_array<std::string_view>({"ran", "out of memory", "crashed", "hung", "planned"});
}

struct Result {
  Status status = Status::Crashed;
  learn::Outcome outcome;
  /// Of a trial that failed: the line of its output that says most.
  std::string cause;
};

class TrialFolder {
 public:
  TrialFolder(const std::filesystem::path& out, int number);

  std::string plan_file() const { return path_ / "plan.json"; }
  /// Runs the trial, or submits it.
  std::string script() const { return path_ / "run.sh"; }
  /// Has the id of its Slurm job, once that is submitted.
  std::string job_file() const { return path_ / "job-id"; }
  std::string output() const { return path_ / "output.log"; }

  /// Replaces whatever it held. Refuses, as bad input, a trial that the plan's framework cannot run.
  void write(const Request& request, const model::Config& config, const estimate::Problem& problem,
             const estimate::Plan& plan, Seconds limit) const;

  /// `was_stopped` says that it reached its limit. The weights and tokens that it saved are removed.
  Result read(const estimate::Problem& problem, bool was_stopped) const;

  /// Its script is running on this machine.
  bool is_running() const;
  /// It has output that `tune` has not claimed.
  bool was_run_by_hand() const;
  /// Marks it as started or read by `tune`, which may then run it again.
  void claim() const;
  /// Removes one that has not run, or sets it aside if the user has changed it.
  void give_way() const;
  void remove() const;

 private:
  std::filesystem::path path_;
};

}  // namespace caravan::tune
