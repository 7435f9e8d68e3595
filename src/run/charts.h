#pragma once

#include "base/report/markup.h"
#include "run/run_report.h"

// The sections of a run's page. Each is empty if it has nothing to show.
namespace caravan::run {

html::Html loss_section(const History& history);
html::Html validation_section(const History& history);
html::Html gradient_section(const History& history);
html::Html throughput_section(const History& history, double predicted_tokens_per_s);
html::Html imbalance_section(const History& history);
html::Html loads_section(const ExpertLoads& loads);

}  // namespace caravan::run
