#pragma once

#include "launch/target.h"

namespace caravan::launch {

struct ChosenRunner {
  const Target& target;
  JobStep step;
};

/// Refuses a runner that was asked for and cannot run the plan.
ChosenRunner choose_runner(const Export& planned);

/// For a runner that starts the user's own script.
JobStep script_step(const Export& planned);
CloudSetup script_on_cloud(const CloudRun& run);

}  // namespace caravan::launch
