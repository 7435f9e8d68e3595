#pragma once

#include "base/report/document.h"
#include "cost/goodput/run_forecast.h"

namespace caravan::goodput {

/// A plan over a whole run. Both must outlive it.
struct Run {
  const estimate::Plan& plan;
  const RunTerms& terms;
  Forecast forecast = forecast_run(plan, plan.job, terms);
};

void list_columns(Columns<Run>& columns);
void compose(Document& document, const Run& run);

}  // namespace caravan::goodput
