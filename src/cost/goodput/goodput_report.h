#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_writer.h"
#include "base/report/markup.h"
#include "cost/goodput/run_forecast.h"

// What `--tokens` adds to the answers of `plan` and `estimate`.
namespace caravan::goodput {

Json goodput_json(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms);
std::string goodput_text(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms);
html::Html goodput_section(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms);

/// A row for each plan, with its whole run if there are terms.
std::string plans_csv(const std::vector<estimate::Plan>& plans, const layout::Job& job,
                      const std::optional<RunTerms>& terms);

}  // namespace caravan::goodput
