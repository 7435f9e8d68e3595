#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "base/json_writer.h"
#include "importers/check.h"

namespace caravan::accept {

std::string accept_text(const importers::Acceptance& acceptance);
/// Also the saved result, which `load_baseline` reads.
Json accept_json(const importers::Acceptance& acceptance);
/// A suite for each layer, and a case for each check.
std::string accept_junit(const importers::Acceptance& acceptance);
std::string accept_html(const importers::Acceptance& acceptance, std::time_t judged_at);

// The wording that the table and the page share.
std::string verdict_text(const importers::Acceptance& acceptance);
std::string cost_text(const importers::JobCost& cost);
std::string check_title(const importers::Check& check);

}  // namespace caravan::accept
