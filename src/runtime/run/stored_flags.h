#pragma once

#include "runtime/run/guard.h"
#include "runtime/run/train_input.h"
#include "runtime/train/checkpoint.h"

// The flags that a start leaves in its checkpoints and in the run's record.
namespace caravan::run {

/// All of `train`'s but those that name the run, that hold for one start, or that give the layout.
const std::vector<cli::Option>& inheritable_options();

/// Those that were given, and those whose defaults depend on the job, the machine or the release.
cli::Values flags_to_store(const cli::Arguments& arguments, const TrainInput& input, const Watching& watching);
std::vector<std::string> as_words(const cli::Values& flags);
/// Where their paths start.
std::string working_folder();

/// Of `start`, which is a checkpoint's `run` or one of the record's `starts`.
cli::Values stored_flags(const Field& start, const Field& run, const std::vector<Field>& starts);
/// Adds the defaults that are the same for every job.
cli::Values with_defaults(cli::Values flags);

/// The course of the rate that led to the checkpoint, as shares of its peak.
train::Recipe stored_recipe(const train::Checkpoint& checkpoint, const TrainInput& input);
Json schedule_json(const train::Recipe& recipe);

}  // namespace caravan::run
