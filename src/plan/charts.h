#pragma once

#include "base/report/table.h"
#include "estimate/problem.h"
#include "plan/step.h"
#include "search/scaling.h"

// What a page draws of plans. A section is empty if it has nothing to show.
namespace caravan::plan {

html::Html headline_figures(const estimate::Problem& problem, const estimate::Plan& plan);
html::Html job_section(const estimate::Problem& problem);
html::Html ranking_section(const std::vector<estimate::Plan>& ranked);
html::Html time_section(const estimate::Plan& plan);

/// A row for each stage.
Table memory_table(const estimate::Plan& plan);
html::Html memory_section(const estimate::Problem& problem, const estimate::Plan& plan);

html::Html timeline_section(const estimate::Problem& problem, const estimate::Plan& plan);
/// A measured step above its prediction.
html::Html last_step_section(const estimate::Problem& problem, const estimate::Plan& plan, const LastStep& last);

/// It searches again for the fastest plans within ever less memory than the best needs.
html::Html tradeoff_section(const estimate::Problem& problem, const std::vector<estimate::Plan>& ranked,
                            const layout::LayoutChoices& fixed);
/// The best plans from a quarter of the job's GPUs to four times as many.
std::vector<search::ScalePoint> scale_around(const estimate::Problem& problem, const layout::LayoutChoices& fixed);
/// `what` was scaled: "this layout".
html::Html scaling_section(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points,
                           std::string_view what);

}  // namespace caravan::plan
