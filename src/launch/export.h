#pragma once

#include "base/report/columns.h"
#include "base/report/output.h"
#include "launch/launch.h"

namespace caravan::launch {

void list_settings(Settings& settings, Submission& submission);

struct ExportRequest {
  std::string plan;
  std::string target;
  Output output;
  Partial<Submission> slurm;
};
void list_settings(Settings& settings, ExportRequest& request);

/// The launch's notes go to standard error too.
Launch run_export(const ExportRequest& request);

void list_columns(Columns<Launch>& columns);
void compose(Document& document, const Launch& launch);

}  // namespace caravan::launch
