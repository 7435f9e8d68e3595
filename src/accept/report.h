#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "accept/acceptance.h"
#include "base/json_writer.h"

namespace caravan::accept {

std::string accept_text(const Acceptance& acceptance);
/// Also the saved result, which `load_baseline` reads.
Json accept_json(const Acceptance& acceptance);
/// A suite for each layer, and a case for each check.
std::string accept_junit(const Acceptance& acceptance);
std::string accept_html(const Acceptance& acceptance, std::time_t judged_at);

// The wording that the table and the page share.
std::string verdict_text(const Acceptance& acceptance);
std::string cost_text(const Slowdown& cost);
std::string check_title(const Check& check);

}  // namespace caravan::accept
