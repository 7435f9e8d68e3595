#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "model/model.h"
#include "plan/stated_run.h"

namespace caravan::importers {

enum class LogFormat { Megatron, MegatronDeepSpeed, Primus, Torchtitan, Caravan, Nemo, MegatronBridge, Transformers };
constexpr auto names(LogFormat /*tag*/) {
  return std::to_array<std::string_view>({"megatron-lm", "megatron-deepspeed", "primus", "torchtitan", "caravan",
                                          "nemo", "megatron-bridge", "transformers"});
}

/// What a log reports at one step, as a mean since its last report. A figure that it leaves out is 0.
struct LoggedStep {
  std::int64_t number = 0;
  /// The first report after a start or a restart.
  bool first = false;
  Seconds time;
  double tokens_per_gpu_s = 0;
  /// The line's timestamp, from any origin.
  Seconds clock;
  // For each GPU, by the framework's own count.
  FlopRate flop_rate;
  double mfu = 0;
  double loss = 0;
  /// What was not finite in it or before the next, such as "loss"; empty if all was. A literal.
  std::string_view not_finite;
};

/// The model that a log describes: a preset, or a text in Caravan's TOML format.
struct LoggedModel {
  static constexpr OutputKind kFile{"model description", ".toml", "version = 1\nlayers = "};

  std::string preset;
  std::string description;
  std::string source;

  model::Model load() const;
};

/// If a log holds runs with different settings, this is the last of them that made a step.
struct TrainingLog {
  LogFormat format = LogFormat::Megatron;
  std::vector<LoggedStep> steps;
  plan::StatedRun settings;
  std::optional<LoggedModel> model;
  /// Of the whole model, if the log counts them.
  std::optional<double> parameters;
  std::optional<double> tokens_per_step;
  /// Over the whole run, for a log whose steps have no times.
  std::optional<Seconds> mean_step_time;
  /// Each reading of each of the framework's timers, for one step.
  std::map<std::string, std::vector<Seconds>, std::less<>> timers;
  std::optional<Bytes> peak_allocated;
  std::optional<Bytes> peak_reserved;
  /// A GPU did, after the last step if there is one.
  bool ran_out_of_memory = false;
  /// What was skipped, or has no setting.
  std::vector<std::string> notes;
};

/// Recognises the format by content. `path` is a file, a pipe, "-", or the folder of a run of Caravan or transformers.
/// A log without a single step is refused, unless it ran out of memory and `failures` are wanted.
enum class Failures { Refused, Wanted };
TrainingLog read_training_log(const std::string& path, Failures failures = Failures::Refused);

/// Whether PyTorch or a GPU's driver says so in this text.
bool says_gpu_is_full(std::string_view text);

}  // namespace caravan::importers
