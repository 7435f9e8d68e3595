#pragma once

#include "base/report/output.h"
#include "diagnose/report.h"
#include "plan/stated_run.h"

// `caravan diagnose`.
namespace caravan::diagnose {

struct Request {
  std::optional<std::string> log;
  std::optional<Seconds> step_time;
  /// These win over the log's.
  Partial<plan::RunSettings> run;
  std::optional<std::string> cluster_file;
  std::optional<std::string> model_file;
  std::optional<std::string> runs_table;
  Output output;
};
void list_settings(Settings& settings, Request& request);
Diagnosis run_diagnose(const Request& request);

}  // namespace caravan::diagnose
