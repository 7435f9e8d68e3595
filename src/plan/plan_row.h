#pragma once

#include "base/report/table.h"
#include "cost/goodput/report.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

// How every answer shows a plan and its parts.
namespace caravan {

namespace layout {
void list_columns(Columns<Job>& columns);
/// As plans and checkpoints store it.
void list_columns(Columns<Layout>& columns);
}  // namespace layout
namespace framework {
void list_columns(Columns<Software>& columns);
}
namespace schedule {
void list_columns(Columns<PhaseTimes>& columns);
}

namespace plan {

/// A plan's layout, with all that follows from it spelt out.
struct LayoutRow {
  const estimate::Plan& plan;
};
void list_columns(Columns<LayoutRow>& columns);

/// A plan, and its whole run if there are terms for one. Both must outlive it.
struct PlanRow {
  explicit PlanRow(const estimate::Plan& shown, const std::optional<goodput::RunTerms>& terms = std::nullopt)
      : plan(shown), run(terms ? std::optional(goodput::Run{shown, *terms}) : std::nullopt) {}

  const estimate::Plan& plan;
  std::optional<goodput::Run> run;
  /// Settled for this plan.
  std::optional<framework::Software> software;
};
void list_columns(Columns<PlanRow>& columns);

/// With its software.
PlanRow settled_row(const estimate::Problem& problem, const estimate::Plan& plan,
                    const std::optional<goodput::RunTerms>& terms = std::nullopt);

inline std::optional<PlanRow> row_of(const std::optional<estimate::Plan>& plan) {
  return plan ? std::optional(PlanRow(*plan)) : std::nullopt;
}

/// Numbered from 1, without the columns in which none differs from the plainest layout.
Table ranking_table(const std::vector<PlanRow>& rows);

}  // namespace plan
}  // namespace caravan
