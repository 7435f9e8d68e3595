#pragma once

#include "base/error.h"
#include "base/settings.h"
#include "monitor/monitor.h"

// `caravan monitor`.
namespace caravan::monitor {

struct MonitorRequest {
  Monitor::Sources sources;
  std::optional<std::string> listen;
  std::optional<Seconds> interval;
  bool metrics = false;
  bool rules = false;
  bool json = false;
};
void list_settings(Settings& settings, MonitorRequest& request);
/// Prints one snapshot, or goes on until it is interrupted.
ExitCode run_monitor(const MonitorRequest& request);

}  // namespace caravan::monitor
