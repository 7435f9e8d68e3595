#pragma once

#include "cli/command.h"
#include "plan/plan_page.h"

// `--html` and `--trace`, which `plan` and `estimate` share.
namespace caravan::cli {

OptionGroup report_file_options();

/// Writes those that were asked for. The page's curves take more searches, so they are added here, and only for it.
void write_report_files(const Arguments& arguments, const layout::LayoutChoices& fixed, plan::PlanPage page);

}  // namespace caravan::cli
