#pragma once

#include "base/report/markup.h"
#include "plan/plan_page.h"
#include "plan/step.h"

// The sections of a plan's page. Each is empty if it has nothing to show.
namespace caravan::plan {

html::Html job_section(const estimate::Problem& problem);
html::Html ranking_section(const PlanPage& page);
html::Html time_section(const estimate::Plan& plan);
html::Html memory_section(const estimate::Problem& problem, const estimate::Plan& plan);
html::Html timeline_section(const estimate::Problem& problem, const estimate::Plan& plan);
/// A measured step above its prediction.
html::Html last_step_section(const estimate::Problem& problem, const estimate::Plan& plan, const LastStep& last);
html::Html tradeoff_section(const PlanPage& page);
html::Html scaling_section(const PlanPage& page);

}  // namespace caravan::plan
