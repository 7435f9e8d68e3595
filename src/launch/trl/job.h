#pragma once

#include "launch/named_values.h"
#include "launch/reading.h"

// A launch of TRL in any of its forms comes to a `Job`, whose values have the names of TRL's command line.
namespace caravan::launch::trl {

struct Job {
  NamedValues values;
  /// Off, the defaults are those of transformers' TrainingArguments.
  bool has_sft_defaults = true;
  bool has_fused_loss = true;
  /// TRL loads a model in fp32 unless told otherwise; `from_pretrained` takes the checkpoint's type.
  bool is_loaded_by_trl = true;
  /// The model, if our script spells it out.
  std::optional<model::Config> config;
};

/// Fills `job` from a program that builds a Trainer's arguments, and says whether it is one. `options` are those on
/// its command line.
bool read_program(std::string_view text, const NamedValues& options, Job& job);
/// The same for a shell script that starts one.
bool read_command(const LaunchText& launch, Job& job);
/// The same for a config in YAML or JSON. It replaces no value.
bool read_config(std::string_view text, Job& job);

/// The text of a file that a launch names, looked for from the launch's folder upwards and then in the current one.
std::optional<std::string> file_beside(const std::string& launch, const std::string& name);
/// The name that a `Job` has for an option of `accelerate launch`, or for a key of its config.
std::string from_accelerate(std::string_view name);

/// Throws if `name`, of a command, a script or a class, is that of a trainer that runs more than one model.
void require_supervised(std::string_view name, const std::string& source);

StatedLaunch stated_launch(Job job, std::optional<int> gpus);

/// Nothing for a text that is none of these.
std::optional<StatedLaunch> read(const LaunchText& launch);

}  // namespace caravan::launch::trl
