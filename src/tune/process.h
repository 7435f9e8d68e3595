#pragma once

#include <string>

#include "base/units.h"

// Runs a trial's script to its end, here or through Slurm. An interrupt stops the trial first, and then ends the
// program.
namespace caravan::tune {

/// Whether it ended by itself within `limit`. If not, it has been stopped with all that it started.
bool run_here(const std::string& script, Seconds limit);

/// The last state of a job that has its own limit, as squeue names it; empty if Slurm has forgotten the job. An
/// interrupt cancels it, and removes `id_file`.
std::string wait_for_job(const std::string& id_file);
bool is_in_queue(const std::string& id_file);

}  // namespace caravan::tune
