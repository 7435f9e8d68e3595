#pragma once

#include <string>

#include "base/json_writer.h"
#include "monitor/monitor.h"

namespace caravan::monitor {

std::string monitor_text(const Snapshot& snapshot);
Json monitor_json(const Snapshot& snapshot);
/// In Prometheus's text format.
std::string monitor_metrics(const Snapshot& snapshot);

}  // namespace caravan::monitor
