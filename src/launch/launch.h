#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_writer.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "estimate/settled.h"
#include "model/config.h"

// Turns a plan into what starts it in another framework. docs/export.md describes each target.
namespace caravan::launch {

struct Launch {
  /// A whole file: a shell script, a Python module or a JSON config.
  std::string text;
  /// What the user must know or do, because the file cannot.
  std::vector<std::string> notes;
  std::string target;

  // The parts of `text` that a program may want by themselves.
  std::optional<std::vector<std::string>> arguments;
  std::optional<std::map<std::string, std::string>> environment;
  std::optional<Json> config;
  /// What a Slurm job runs.
  std::optional<std::string> framework;
};

/// A few steps that are only timed. Its paths are absolute.
struct TrialRun {
  /// Takes the job's files. Its steps are logged to run/metrics.jsonl in there, or else on the job's output.
  std::string folder;
  int steps = 0;
  /// Empty for the framework's own mock data.
  std::vector<std::string> data;
  /// The user's shell words, which come last.
  std::string arguments;
};

/// What a job needs beyond the plan.
struct Submission {
  /// The runner. By default the plan's framework, or else the first that can run it.
  std::optional<std::string> framework;

  std::optional<std::string> job_name;
  std::optional<std::string> account;
  std::optional<std::string> partition;
  std::optional<std::string> qos;
  Seconds time{7200};
  /// How long before the time limit the job is told to save.
  std::optional<Seconds> warning;
  /// How often the job requeues itself at the time limit, and after a failure.
  std::optional<int> requeues;
  int restarts = 2;
  /// A node's NICs, in the order of its GPUs; empty to look for them on the node.
  std::vector<std::string> nics;

  // Only for Caravan's trainer.
  std::optional<std::string> model;
  std::vector<std::string> data;
  std::optional<std::string> out;
  std::optional<int> steps;
  /// The plan file, which the job carries.
  std::string plan_text;
  std::string program;

  std::optional<TrialRun> trial;

  bool has_train_flags() const { return !data.empty() || out || steps; }
};

/// A plan on its way to one target. The problem's model must have been read from `config`.
struct Export {
  std::string_view target;
  const model::Config& config;
  const estimate::Problem& problem;
  const estimate::Plan& plan;
  const Submission& submission;

  const model::Model& model = problem.model;
  const cluster::Cluster& cluster = problem.cluster;
  const layout::Job& job = problem.job;
  /// With a value for every setting that the plan has a use for.
  const framework::Software software = estimate::settled(problem, plan);
  const layout::Layout& layout = plan.layout;

  /// Throws "TARGET cannot express `what`; `advice`".
  [[noreturn]] void refuse(std::string_view what, std::string_view advice) const;
  /// The same for a choice of the user's or the planner's, which `flags` would change.
  void refuse_if(bool condition, std::string_view what, std::string_view flags) const;
  /// The same for a part of the model.
  void refuse_model_if(bool condition, std::string_view what) const;

  /// Whether some layers are recomputed in full and others not at all.
  bool recomputes_partly() const;
  /// As many as fit a node and divide the job, since torchrun starts the same number everywhere.
  int ranks_per_node() const;
  /// For a launch that saves only at intervals: few enough to lose little of an allocation.
  int steps_between_saves() const;
  /// "torchrun" with its options for the size of the job.
  std::string torchrun() const;
  /// Comment lines, for a shell or Python, that say which plan this is and what it assumes.
  std::string heading() const;
  /// The flags of what the prediction assumes of the data and the routers, which no launch has an argument for.
  std::string assumed_flags() const;
};

/// Starts the comment line of a launch that holds its `assumed_flags`.
inline constexpr std::string_view kAssumedMark = "# Caravan assumes: ";

/// A Python literal for any text.
std::string python_text(std::string_view text);
inline std::string_view python_flag(bool value) { return value ? "True" : "False"; }
/// Any text as one word of bash.
std::string bash_text(std::string_view text);

}  // namespace caravan::launch
