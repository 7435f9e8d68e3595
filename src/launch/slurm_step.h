#pragma once

#include <utility>

#include "launch/slurm.h"
#include "launch/subject.h"

namespace caravan::launch {

/// What srun starts in a job.
struct Step {
  Runner runner;
  /// What follows "sbatch job.sh" in the job's own example.
  std::string usage;
  /// Lines of shell that run first.
  std::string preparation;
  /// Shell words. `$files` is the folder of `files`.
  std::string command;
  /// Names and texts, which the job writes out for all its nodes.
  std::vector<std::pair<std::string, std::string>> files;
  std::vector<std::string> notes;
  /// A shell condition without which a requeued job would start again from nothing. Empty if that cannot be told.
  std::string resumes;
};

/// Refuses a runner that was asked for and cannot run the plan.
Step choose_step(const Submission& submission, const Subject& subject, const estimate::Problem& problem);

/// Any text as one word of bash.
std::string bash_text(std::string_view text);

}  // namespace caravan::launch
