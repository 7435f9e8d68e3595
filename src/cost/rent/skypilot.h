#pragma once

#include <optional>

#include "cost/rent/ranking.h"
#include "launch/target.h"

// Turns a rented option into a task for SkyPilot. docs/cost.md describes it.
namespace caravan::rent {

/// Whether a fine-tune under this target starts from the model's weights. A script of the user's is taken to.
bool loads_weights(const launch::Target& target);

/// Refuses, as bad input, a workload whose task would not do what is priced, whatever the offer.
void require_task(const Workload& workload);

struct SkyTask {
  const Option& option;
  const Terms& terms;
  const Workload& workload;
  const estimate::Problem& problem;
  /// The plan file, which the task carries.
  std::string plan_text;
  /// On this machine.
  std::optional<std::string> data;
  double epochs = 1;
};

/// The workload must have passed `require_task`.
launch::Launch make_sky_task(const SkyTask& task);

}  // namespace caravan::rent
