#pragma once

#include <string>
#include <vector>

#include "base/json_writer.h"
#include "search/scaling.h"

namespace caravan::plan {

// In both, `problem` is the job at the size whose plans are ranked.
std::string scaling_text(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points);
Json scaling_json(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points);

/// Says how the size of a job was chosen, when the user gave none.
std::string fewest_text(const estimate::Problem& problem, bool fits, layout::Offload offload);

}  // namespace caravan::plan
