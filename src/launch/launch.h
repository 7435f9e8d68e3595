#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_writer.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "model/config.h"

// Turns a plan into what starts it in another framework. docs/export.md describes each target.
namespace caravan::launch {

enum class Target { Megatron, Torchtitan, DeepSpeed, Trl, Slurm };
constexpr auto names(Target /*tag*/) {
  return std::to_array<std::string_view>({"megatron", "torchtitan", "deepspeed", "trl", "slurm"});
}

struct Launch {
  /// A whole file: a shell script, a Python module or a JSON config.
  std::string text;
  /// What the user must know or do, because the file cannot.
  std::vector<std::string> notes;
  /// An object with the parts of `text` that a program may want by themselves.
  Json parts = Json::object();
};

/// Refuses, as bad input, whatever the target cannot express. The model must have been read from `config`.
/// A job for Slurm needs more than a plan, and comes from `make_job`.
Launch make(Target target, const estimate::Problem& problem, const model::Config& config, const estimate::Plan& plan);

}  // namespace caravan::launch
