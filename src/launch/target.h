#pragma once

#include <array>
#include <cstdint>

#include "launch/launch.h"
#include "launch/reading.h"

namespace caravan::launch {

/// What a Slurm job or a SkyPilot task starts.
struct JobStep {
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

/// A run on rented nodes, which have its data in $DATA and save to /checkpoints.
struct CloudRun {
  std::int64_t steps = 0;
  std::int64_t checkpoint_every = 0;
  /// A folder on the nodes or an id; empty if the plan names neither.
  std::string weights;
  /// Passes over the data, where `steps` is only an estimate of them. A launch that can count should take these.
  std::optional<double> epochs;
  /// The disk and the price are for no more than so many.
  int checkpoints_kept = 2;
};

/// What a SkyPilot task adds to a step.
struct CloudSetup {
  /// Shell words for the step's command: all that it needs to train, save and resume. The task asks its user for each
  /// variable that they require as `${NAME:?}`.
  std::string arguments;
  std::string note;
  bool loads_weights = false;
};

/// How a Slurm job or a SkyPilot task runs a target.
struct Runner {
  /// `launch` is the text that the target has written, if it writes one.
  JobStep (*step)(const Export& planned, const std::string& launch);
  CloudSetup (*on_cloud)(const CloudRun& run);
  /// Turns the step into `planned.submission.trial`, and returns the shell words to call it with. Null if it cannot.
  std::string (*for_trial)(const Export& planned, JobStep& step) = nullptr;
  /// It is tried for a plan that was made for no framework in particular.
  bool takes_generic_plans = true;
};

/// A setting of the layout or the software that a target writes, or obeys without being told.
struct Handled {
  std::string_view flag;
  /// Beside the default; empty for all.
  std::vector<std::string> values;
};

struct Target {
  std::string_view name;
  /// What it prints, or else what it runs.
  std::string_view help;
  /// Null for one that is only a runner. It refuses what cannot be told from `handles` alone.
  Launch (*write)(const Export& planned) = nullptr;
  std::optional<Runner> runner;
  /// The framework profile whose rules the layout must keep, if there is one.
  std::string_view profile;
  /// Any other setting that is away from its default is refused. Nothing for a target that hands all of them on.
  std::optional<std::vector<Handled>> handles;
  /// All that `write` would refuse of a layout that its profile allows, alone or together with the software, so that
  /// no search offers it. What `write` refuses under every layout need not be here.
  estimate::LaunchRule rule = nullptr;
  ArgumentsOf arguments = nullptr;
  /// Nothing for a file that is not of its kind.
  std::optional<StatedLaunch> (*read)(const LaunchText& launch) = nullptr;
  /// Its launch needs no code of the user's, so `plan` and `rent` may choose it on GPUs.
  bool is_chosen_on_gpus = false;
  /// Its launch starts from a Hugging Face model's weights.
  bool loads_weights = false;
};

// Each is defined in the folder or the file of its name, or in runners.cpp.
Target caravan_target();
Target deepspeed_target();
Target generic_target();
Target megatron_target();
Target slurm_target();
Target torchtitan_target();
Target trl_target();

/// In the order of the help, in which runners are also tried.
inline constexpr std::array kTargets{caravan_target, megatron_target, torchtitan_target, deepspeed_target,
                                     trl_target,     slurm_target,    generic_target};

/// The runners that are Caravan's own trainer, and the user's script under torchrun.
inline constexpr std::string_view kOwnTrainer = "caravan";
inline constexpr std::string_view kUsersScript = "generic";

const std::vector<Target>& targets();
/// What `--to` takes, and what a job's `--framework` takes.
std::vector<std::string> writer_names();
std::vector<std::string> runner_names();
/// The name must be one of those.
const Target& target_named(std::string_view name);

/// The target that launches a profile, or the preset that it starts from; null if there is none.
const Target* target_of(const framework::Framework& framework);

/// These two refuse, as bad input, whatever the target cannot express.
Launch make_launch(const Target& target, Export planned);
JobStep make_step(const Target& target, const Export& planned);

/// The flags of the settings that are away from their defaults, and that a launch must therefore follow.
std::string flags_to_follow(const Export& planned);

}  // namespace caravan::launch
