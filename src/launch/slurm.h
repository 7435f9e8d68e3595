#pragma once

#include <optional>

#include "launch/launch.h"

// Turns a plan into a job for sbatch. docs/export.md describes it.
namespace caravan::launch {

/// What a job starts. `Generic` is the user's own script under torchrun.
enum class Runner { Caravan, Megatron, Torchtitan, DeepSpeed, Trl, Generic };
constexpr auto names(Runner /*tag*/) {
  return std::to_array<std::string_view>({"caravan", "megatron", "torchtitan", "deepspeed", "trl", "generic"});
}

struct Submission {
  /// The plan file, which the job carries.
  std::string plan_text;
  /// By default the plan's framework, or else the first that can run it.
  std::optional<Runner> runner;

  std::optional<std::string> job_name;
  std::optional<std::string> account;
  std::optional<std::string> partition;
  std::optional<std::string> qos;
  Seconds time;
  /// How long before the time limit the job is told to save.
  Seconds warning;
  /// How often the job requeues itself after a failure, and at the time limit.
  int restarts = 0;
  std::optional<int> requeues;
  /// A node's NICs, in the order of its GPUs; empty to look for them on the node.
  std::vector<std::string> nics;

  // Only for Caravan's trainer.
  std::string program;
  std::optional<std::string> model;
  /// Each as "--flag=value".
  std::vector<std::string> train_flags;
};

Launch make_job(const Submission& submission, const estimate::Problem& problem, const model::Config& config,
                const estimate::Plan& plan);

}  // namespace caravan::launch
