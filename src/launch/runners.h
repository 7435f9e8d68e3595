#pragma once

#include "launch/target.h"

namespace caravan::launch {

struct ChosenStep {
  const Target& target;
  Step step;
};

/// Refuses a runner that was asked for and cannot run the plan.
ChosenStep choose_step(const Subject& subject);

/// For a runner that starts the user's own script.
Step script_step(const Subject& subject);
CloudSetup script_on_cloud(const CloudRun& run);

}  // namespace caravan::launch
