#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fields.h"
#include "importers/device_alerts.h"
#include "importers/training_log.h"

// Signs that a job, however fast it runs, has stopped learning. The alerts lack their source.
namespace caravan::monitor {

/// Critical while the last step has such a figure, and a warning once later steps are sound.
std::optional<importers::Alert> find_not_finite(std::span<const importers::LoggedStep> steps);

/// By the trainer's own rule, for a log that has no record of its spikes.
std::optional<importers::Alert> find_spike(std::span<const importers::LoggedStep> steps);
/// From the last start in run.json.
std::optional<importers::Alert> recorded_spike(const Field& start);

/// From expert_loads.csv.
std::optional<importers::Alert> find_collapse(const std::string& path);

}  // namespace caravan::monitor
