#pragma once

#include <optional>

#include "cost/rent/ranking.h"
#include "launch/launch.h"

// Turns a rented option into a task for `sky jobs launch`. docs/cost.md describes it.
namespace caravan::rent {

struct SkyTask {
  const Option& option;
  /// SkyPilot's name for the provider; empty if it has none.
  std::string cloud;
  /// The plan file, which the task carries.
  std::string plan_text;
  std::int64_t steps = 0;
  /// On this machine.
  std::optional<std::string> data;
};

launch::Launch make_sky_task(const SkyTask& task, const estimate::Problem& problem, model::Config config);

}  // namespace caravan::rent
