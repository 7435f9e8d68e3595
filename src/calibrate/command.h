#pragma once

#include "base/report/output.h"
#include "calibrate/report.h"

// `caravan calibrate`.
namespace caravan::calibrate {

struct Request {
  std::vector<std::string> files;
  std::optional<std::string> base;
  std::vector<std::string> held_out;
  std::optional<std::string> cluster_file;
  Output output;
};
void list_settings(Settings& settings, Request& request);
CalibrationReport run_calibrate(const Request& request);

}  // namespace caravan::calibrate
