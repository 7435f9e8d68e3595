#pragma once

#include "launch/target.h"
#include "plan/problem_request.h"

// Keeps a search to what can be launched.
namespace caravan::launch {

/// Why the plan's own framework cannot launch it; nothing if it can.
std::optional<std::string> launch_refusal(const model::Config& config, const estimate::Problem& problem,
                                          const estimate::Plan& plan);

/// Limits the problem to the layouts that its framework's launch can express, and refuses, as bad input, a model or a
/// setting that it can express under none. A profile that has no launch is left as it is.
void limit_to_launches(const model::Config& config, estimate::Problem& problem);

/// Whether the job goes on from the model's weights: it trains adapters, or its folder holds them.
bool starts_from_weights(const model::Config& config, framework::Method method);

/// The frameworks to choose among when the user names none, the most widely measured first.
std::vector<std::string> frameworks_to_choose_among(cluster::DeviceKind kind, bool needs_weights);

}  // namespace caravan::launch
