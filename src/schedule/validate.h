#pragma once

#include <optional>
#include <string>

#include "schedule/schedule.h"

namespace caravan::schedule {

/// Nothing if every action stands once, on the rank that holds its stage, and the lists run without deadlock.
std::optional<std::string> find_fault(const Schedule& schedule);

}  // namespace caravan::schedule
