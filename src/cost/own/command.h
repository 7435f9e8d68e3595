#pragma once

#include "base/report/output.h"
#include "cost/own/report.h"

// `caravan own`.
namespace caravan::own {

struct OwnRequest {
  std::optional<std::string> site;
  bool wants_template = false;
  std::optional<std::string> sacct;
  std::optional<int> sacct_gpus;
  Output output;
};
void list_settings(Settings& settings, OwnRequest& request);

/// Prints the template, or else the `Ownership` of the site.
ExitCode run_own(const OwnRequest& request);

}  // namespace caravan::own
