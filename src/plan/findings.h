#pragma once

#include <string>
#include <vector>

#include "base/json_writer.h"
#include "search/explanation.h"

namespace caravan::plan {

/// The explanation of the first of `plans`, as plain sentences. They hold users' names, which a page must escape.
std::vector<std::string> findings(const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                                  const search::Explanation& explanation);

/// The same sentences under a heading, with a table of the phases of a rival that fits.
std::string findings_text(const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                          const search::Explanation& explanation);

/// Adds `bottleneck`, `what_ifs`, `versus` and `findings` to an answer.
void add_findings(Json& answer, const estimate::Problem& problem, const std::vector<estimate::Plan>& plans,
                  const search::Explanation& explanation);

}  // namespace caravan::plan
