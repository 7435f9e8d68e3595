#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "base/json_writer.h"
#include "health/accept/check.h"

namespace caravan::report {

std::string accept_text(const health::Acceptance& acceptance);
/// Also the saved result, which `health::load_baseline` reads.
Json accept_json(const health::Acceptance& acceptance);
/// A suite for each layer, and a case for each check.
std::string accept_junit(const health::Acceptance& acceptance);
std::string accept_html(const health::Acceptance& acceptance, std::time_t judged_at);

// The wording that the table and the page share.
std::string verdict_text(const health::Acceptance& acceptance);
std::string cost_text(const health::JobCost& cost);
std::string check_title(const health::Check& check);

}  // namespace caravan::report
